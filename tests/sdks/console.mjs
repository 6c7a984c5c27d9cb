// Uses the console in a browser: console.mjs SCENE URL. The token is ONCEWARD_TOKEN.
// With ONCEWARD_TEST_SCREENSHOTS=FOLDER, each page that it audits is kept there.

import assert from "node:assert/strict";
import axe from "axe-core";
import { withPage } from "./chromium.mjs";

const [scene, url] = process.argv.slice(2);
const MARKUP = "<img src=x onerror=alert(1)>\"'&amp;";
const LOOKS = [
  ["light", 1360, 860],
  ["dark", 390, 800],
];

async function audit(page, name) {
  for (const [colorScheme, width, height] of LOOKS.toReversed()) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height });
    await page.evaluate(axe.source);
    const { violations } = await page.evaluate(() => axe.run());
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    assert.deepEqual(
      serious.map(({ id, nodes }) => `${name}: ${id} at ${nodes[0].html} ${nodes[0].failureSummary}`),
      [],
    );
    assert.ok(
      await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
      `${name} is too wide`,
    );
    const folder = process.env.ONCEWARD_TEST_SCREENSHOTS;
    if (folder) await page.screenshot({ path: `${folder}/${scene}-${name}-${colorScheme}.png` });
  }
  assert.equal(await page.locator("main img").count(), name === "login" ? 1 : 0);
}

async function logIn(page) {
  await audit(page, "login");
  await page.keyboard.type("a guess\n");
  await page.getByText("That is not the admin token").waitFor();
  await page.getByLabel("Admin token").fill(process.env.ONCEWARD_TOKEN);
  await page.keyboard.press("Enter");
  await page.locator("h1.verdict").waitFor();
  assert.equal(await page.evaluate(() => document.cookie), "");
}

const open = (page, name) => page.getByRole("navigation").getByRole("link", { name }).click();
const press = (page, name) => page.getByRole("button", { name }).first().press("Enter");
const sees = (page, text) => page.getByText(text).first().waitFor();

async function tour(page) {
  for (const name of ["Overview", "Events", "Stuck", "Destinations", "Sources", "Projections"]) {
    await open(page, name);
    await audit(page, name.toLowerCase());
  }
}

const scenes = {
  async empty(page) {
    await logIn(page);
    await sees(page, "onceward init");
    await tour(page);
    await press(page, "Log out");
    await page.getByLabel("Admin token").waitFor();
    await page.goto(url);
    await page.getByLabel("Admin token").waitFor();
  },

  /** Every field of the first event is markup, and so is the answer that it is stuck on. */
  async stuck(page) {
    await logIn(page);
    await tour(page);
    await open(page, "Events");
    await sees(page, "no secret matched");
    await page.getByLabel("Type").fill(MARKUP);
    await press(page, "Search");
    await page.waitForURL(/type=%3Cimg/);
    assert.deepEqual(await page.locator("tbody td:nth-child(3)").allInnerTexts(), ["Duplicate", "New"]);
    await page.locator("tbody td:nth-child(4) a").first().click();
    assert.equal(await page.locator("h1").innerText(), MARKUP);
    assert.equal(await page.locator("#blockers .cause").innerText(), `status 500: ${MARKUP}`);
    await audit(page, "event");
    await press(page, "Retry now");
    await sees(page, "Trying 1 stream again");
    await page.locator("#story").getByText("Delivered").waitFor();
    await press(page, "Resend to app");
    await sees(page, "Sending 1 event to app again");

    await open(page, "Stuck");
    await page.getByRole("link", { name: "shop:طلب" }).click();
    await sees(page, "waiting for number 1");
    assert.equal(await page.locator("h1").getAttribute("dir"), "auto");
    await audit(page, "stream");
    page.once("dialog", (dialog) => dialog.accept());
    await press(page, "Skip gap");
    await sees(page, "Released 1 event");
    await page.goto(`${url}/console/destinations/app`);
    await page.getByLabel("Type").fill("<img*");
    await press(page, "Preview");
    await page.getByRole("button", { name: "Send 1 event again" }).waitFor();
    await audit(page, "destination");
    await open(page, "Overview");
    await sees(page, "All is well");
  },

  /** `url` is the demo's link. */
  async demo(page) {
    await page.locator("h1.verdict").waitFor();
    await page.goto(new URL("/console/destinations/fulfilment", url).href);
    for (const state of ["Open", "Closed"])
      await page.locator("#breaker").getByText(state, { exact: true }).waitFor();
    await audit(page, "destination");
    await tour(page);
    await page.getByText("Version").locator("..").getByText("2").waitFor();
  },
};

await withPage("about:blank", async (page) => {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) => /Content.Security|Refused/.test(message.text()) && faults.push(message.text()),
  );
  page.on(
    "request",
    (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()),
  );
  await page.goto(url);
  await scenes[scene](page);
  assert.deepEqual(faults, []);
  console.log("played");
});
