// Plays examples/jobs in a browser: jobs.mjs PATH_TO_ONCEWARD [SCREENSHOT]

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { withPage } from "./chromium.mjs";

const cwd = new URL("../../examples/jobs", import.meta.url);
const server = spawn("node", ["server.ts", process.argv[2]], {
  cwd,
  env: { ...process.env, PORT: "0" },
  stdio: ["pipe", "pipe", "inherit"],
});
try {
  const [line] = await once(server.stdout, "data");
  await withPage(String(line).match(/http\S+/)[0], async (page) => {
    const text = (selector) => page.textContent(selector);
    for (const [button, ends] of [
      ["#race", /^(completed|cancelled)/],
      ["#takeover", /^completed.*worker-\d+$/],
    ]) {
      await page.click(button);
      await page.waitForSelector("#ours[data-status=closed]");
      assert.match(await text("#ours .state"), ends);
      assert.equal(await text("#ours .false"), "0");
    }
    assert.match(await text("#ours .history"), /taken over/);
    await page.waitForFunction(() => document.querySelector("#naive .false").textContent !== "0");
    if (process.argv[3]) await page.screenshot({ path: process.argv[3] });
    console.log("ours showed only true states");
  });
} finally {
  server.kill();
}
