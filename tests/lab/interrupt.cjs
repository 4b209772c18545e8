// Starts a job, and then stops the lab as Ctrl-C does: node interrupt.cjs URL PID
// The lab's jobs last for minutes, and its folder holds one finished job with a stride of 4.

const assert = require("node:assert/strict");
const { withLab } = require("./browser.cjs");

const [url, pid] = process.argv.slice(2);

void withLab(url, async (open) => {
  const tabs = [await open(), await open()];
  const [page] = tabs;
  await page.locator("#rows-body tr").waitFor();
  assert.equal(await page.getByLabel("Stride (1 streams)").inputValue(), "4");

  await page.getByLabel("Stride (1 streams)").press("Enter");
  for (const tab of tabs) {
    await tab.locator("#progress", { hasText: /\w/ }).waitFor();
    await tab.getByLabel("Stride (1 streams)").press("Enter");
    await tab.getByText("A job is running").waitFor();
  }
  const listed = () => page.evaluate(async () => (await (await fetch("runs")).json()).runs.length);
  while ((await listed()) < 2) await page.waitForTimeout(100);
  process.kill(Number(pid), "SIGINT");
  for (const tab of tabs) {
    await tab.getByText(/The run \S+-workload-\S+ was interrupted/).waitFor();
    assert.equal(await tab.locator("#progress").innerText(), "");
    assert.equal(await tab.getByText("A job is running").count(), 0);
  }
});
