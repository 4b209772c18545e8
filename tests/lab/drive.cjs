// Uses the lab as a person would, by keyboard: node drive.cjs URL PLAN [SCREENSHOT]
// The run folder, runs, holds one earlier run of a sweep, of a plan named PLAN. The lab starts on the cpu backend.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { withLab } = require("./browser.cjs");

const [url, plan, screenshot] = process.argv.slice(2);

async function explore(page) {
  const [device, problem] = [page.getByLabel("Device"), page.locator("#occupancy-problem")];
  const [threads, shared] = ["Threads", "Shared bytes"].map((it) => page.getByLabel(`${it} a block, exactly`));
  await device.selectOption("sm_90");
  await page.getByText("48 of 64 warps in 6 blocks, limited by registers").waitFor();
  assert.match(await page.locator("figure.limiting").innerText(), /^Registers/);

  await threads.clear();
  await threads.pressSequentially("2048");
  await problem.getByText("Threads a block must be from 1 to 1024").waitFor();
  assert.equal(await page.locator("#share").innerText(), "");
  await threads.fill("160");
  await shared.fill("48KiB");
  await page.getByText("20 of 64 warps in 4 blocks, limited by shared memory").waitFor();
  assert.equal(await page.locator("#share").innerText(), "31.2%");

  await threads.fill("256");
  await page.getByRole("slider", { name: "Shared bytes a block" }).press("End");
  await page.getByText("8 of 64 warps in 1 block, limited by shared memory").waitFor();
  assert.match(await page.locator("figure.limiting").innerText(), /^Shared/);

  // Its 227 KiB are more than a GB10 allows.
  await device.selectOption("sm_121");
  await problem.getByText("must be from 0 to 101376").waitFor();
  await device.selectOption("sm_90");
  await page.reload();
  await page.getByText("8 of 64 warps in 1 block").waitFor();
  assert.deepEqual([await device.inputValue(), await shared.inputValue()], ["sm_90", "232448"]);
}

async function runWorkload(page) {
  await page.getByLabel("Stride (1 streams)").fill("8");
  await page.getByLabel("Elements", { exact: true }).fill("200,000");
  await page.keyboard.press("Enter");
  const row = page.locator("#rows-body tr");
  await row.waitFor();
  assert.match(await row.innerText(), /^#1\tcpu\t.+\t8\t16\tauto × 256\t200,000\t[\d.]+\t[\d.,]+%\t.*\t\w/);
  assert.equal(await page.locator("#points circle").count(), 1);
  assert.equal(await page.locator("#points line.whole").count(), 1);
  await page.reload();
  await row.waitFor();
  assert.equal(await page.getByLabel("Stride (1 streams)").inputValue(), "8");
  await page.locator("#runs-body tr", { hasText: "stride=8" }).waitFor();
}

async function readRuns(page) {
  const viewer = page.frameLocator("#viewer");
  await page.getByRole("link", { name: "#1" }).press("Enter");
  await viewer.getByText("A stride of 8 with 16 bytes a thread").waitFor();

  await page.locator("#runs-body tr", { hasText: plan }).getByRole("link").press("Enter");
  await viewer.getByRole("heading", { name: plan, exact: true }).waitFor();
  assert.equal(await page.locator("img").count(), 0);
  assert.equal(await viewer.locator("img").count(), 0);
  await page.waitForFunction(() => document.activeElement.id === "viewer");
  const isAtEnd = () => scrollY > 0 && scrollY + innerHeight >= document.documentElement.scrollHeight - 1;
  while (!(await viewer.locator("body").evaluate(isAtEnd))) await page.keyboard.press("PageDown", { delay: 50 });
  const frame = await page.locator("#viewer").boundingBox();
  assert.ok(frame.y + frame.height <= 769, "the report's end is in view");
}

async function readOnAPhone(page) {
  await page.locator("#runs-body tr", { hasText: plan }).getByRole("link").press("Enter");
  const viewer = page.frameLocator("#viewer");
  const label = await viewer.locator("svg text").first().boundingBox();
  assert.ok(Math.min(label.height, label.width) >= 10, JSON.stringify(label));
  await viewer.locator(".wide:has(svg)").getByText("Scroll sideways").first().waitFor();
  await page.getByRole("link", { name: "#1" }).press("Enter");
  await viewer.locator(".wide", { hasText: "bandwidth" }).getByText("Scroll sideways").first().waitFor();
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
}

async function compare(page) {
  const names = () => page.locator("#runs-body a").allInnerTexts();
  const [second, first] = await names();
  const [base, newer] = [page.getByLabel(`${second} as base`), page.getByLabel(`${first} as new`)];
  assert.equal(await page.getByLabel(`${first} as base`).isChecked(), false, "it is of another plan");
  await page.getByRole("button", { name: "Run", exact: true }).press("Enter");
  await base.check();
  await newer.check();
  await page.locator("#runs-body tr").nth(2).waitFor();
  const isKept = async () => (await base.isChecked()) && (await newer.isChecked());
  assert.ok((await isKept()) && (await newer.evaluate((input) => input === document.activeElement)));
  await Promise.all([page.waitForResponse(/runs$/), page.getByRole("button", { name: "Refresh" }).press("Enter")]);
  assert.ok(await isKept());

  const [third] = await names();
  await page.getByLabel(`${third} as base`).check();
  await page.getByRole("button", { name: "Compare" }).press("Enter");
  const viewer = page.frameLocator("#viewer");
  for (const name of [second, third]) await viewer.getByText(name).first().waitFor();
  if (screenshot) await page.screenshot({ path: screenshot, fullPage: true });

  fs.writeFileSync(`runs/${first}/manifest.json`, "{");
  await page.getByRole("link", { name: first }).press("Enter");
  await viewer.getByText("manifest.json").first().waitFor();
  fs.rmSync(`runs/${first}`, { recursive: true });
  await page.getByRole("link", { name: first }).press("Enter");
  await viewer.getByText("no such run").waitFor();
}

void withLab(url, async (open) => {
  const page = await open();
  await explore(page);
  await runWorkload(page);
  await readRuns(page);
  await readOnAPhone(await open(390, 844));
  await compare(page);
});
