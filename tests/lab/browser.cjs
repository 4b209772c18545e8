// Opens the lab in headless Chromium, and fails if its page throws or asks another server for anything.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

/** `use` gets a function that opens a tab of this size on the lab. */
async function withLab(url, use) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath });
  const [errors, elsewhere] = [[], []];
  // The browser logs each refusal of the server's, which the tests ask for.
  const isOurs = (message) => message.type() === "error" && !message.text().startsWith("Failed to load resource");
  async function open(width = 1366, height = 768) {
    const page = await browser.newPage({ viewport: { width, height } });
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("console", (message) => isOurs(message) && errors.push(message.text()));
    page.on("request", (request) => request.url().startsWith(url) || elsewhere.push(request.url()));
    await page.goto(url);
    return page;
  }
  try {
    await use(open);
    assert.deepEqual({ errors, elsewhere }, { errors: [], elsewhere: [] });
  } catch (error) {
    console.error(error);
    process.exitCode = 1;
  } finally {
    await browser.close();
  }
}

module.exports = { withLab };
