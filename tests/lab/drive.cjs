// Uses the lab as a person would, by keyboard: node drive.cjs URL PLAN [SCREENSHOT]
// The run folder holds one earlier run, of a plan named PLAN, and the lab starts on the cpu backend.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const [url, plan, screenshot] = process.argv.slice(2);

async function explore(page) {
  await page.getByLabel("Device").selectOption({ label: "sm_90" });
  await page.getByText("48 of 64 warps in 6 blocks, limited by registers").waitFor();
  assert.match(await page.locator("figure.limiting").innerText(), /^Registers/);

  await page.getByRole("slider", { name: "Shared bytes a block" }).press("End");
  await page.getByText("8 of 64 warps in 1 block, limited by shared memory").waitFor();
  assert.equal(await page.locator("#share").innerText(), "12.5%");
  assert.match(await page.locator("figure.limiting").innerText(), /^Shared/);

  // Its 227 KiB are more than a GB10 allows.
  await page.getByLabel("Device").selectOption({ label: "sm_121" });
  await page.getByText("8 of 48 warps").waitFor();
  assert.equal(await page.getByLabel("Shared bytes a block, exactly").inputValue(), "101376");
}

async function runWorkload(page) {
  await page.getByLabel("Stride (1 streams)").fill("8");
  await page.getByLabel("Elements", { exact: true }).fill("200000");
  await page.keyboard.press("Enter");
  const row = page.locator("#rows-body tr");
  await row.waitFor();
  assert.match(await row.innerText(), /^#1\tcpu\t8\t16\tauto × 256\t200,000\t[\d.]+\t[\d.,]+%\t.*\t\w/);
  assert.equal(await page.locator("#points circle").count(), 1);
  await page.reload();
  await row.waitFor();
}

async function readRuns(page) {
  const viewer = page.frameLocator("#viewer");
  await page.getByRole("link", { name: "#1" }).press("Enter");
  await viewer.getByText("A stride of 8 with 16 bytes a thread").waitFor();

  const earlier = page.locator("#runs-body tr", { hasText: plan });
  await earlier.getByRole("link").press("Enter");
  await viewer.getByRole("heading", { name: plan, exact: true }).waitFor();
  assert.equal(await page.locator("img").count(), 0);
  assert.equal(await viewer.locator("img").count(), 0);

  await page.getByRole("button", { name: "Compare" }).press("Enter");
  await viewer.getByRole("cell", { name: "bandwidth" }).first().waitFor();
}

async function main() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath });
  try {
    const page = await browser.newPage({ viewport: { width: 1200, height: 900 } });
    page.setDefaultTimeout(120_000);
    const [errors, elsewhere] = [[], []];
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    page.on("request", (request) => request.url().startsWith(url) || elsewhere.push(request.url()));
    await page.goto(url);
    await explore(page);
    await runWorkload(page);
    await readRuns(page);
    assert.deepEqual({ errors, elsewhere }, { errors: [], elsewhere: [] });
    if (screenshot) await page.screenshot({ path: screenshot, fullPage: true });
  } finally {
    await browser.close();
  }
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
