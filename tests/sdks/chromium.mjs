// What the tests that drive a browser share.

import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

export async function withPage(url, work) {
  const executablePath = execSync("command -v chromium || command -v google-chrome", {
    encoding: "utf8",
  }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
  try {
    const page = await browser.newPage();
    page.on("pageerror", (error) => console.error(error));
    await page.goto(url);
    await work(page);
  } finally {
    await browser.close();
  }
}
