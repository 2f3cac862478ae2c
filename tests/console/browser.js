// What the scripts share. Their arguments are the console's address and a directory for screenshots.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { chromium } = require("playwright-core");

const [url, shots] = process.argv.slice(2);
const PATIENCE_MS = 60_000;
/** As in main.rs. */
const MARKUP = `<img src=x onerror="window.injected=1"></td><b id="injected">&amp;'`;

function findChromium() {
  const found = process.env.PATH.split(":")
    .map((dir) => path.join(dir, "chromium"))
    .find(fs.existsSync);
  return found ?? assert.fail("chromium is missing: run tests/install");
}

/** The text of a table's rows, each as its cells joined by " | ". */
function rowsIn(scope) {
  const text = (cell) => cell.innerText.replace(/\s+/g, " ").trim();
  return [...document.querySelectorAll(`${scope} tbody tr`)].map((row) => [...row.cells].map(text).join(" | "));
}

function helpers(page) {
  /** Polls until what `look` sees is `wanted`: a pattern, a test, or a value. */
  async function see(look, wanted) {
    const deadline = Date.now() + PATIENCE_MS;
    for (;;) {
      const seen = await look();
      try {
        if (wanted instanceof RegExp) return assert.match([seen].flat().join("\n"), wanted);
        return typeof wanted === "function" ? assert.ok(wanted(seen), `saw ${seen}`) : assert.deepEqual(seen, wanted);
      } catch (error) {
        if (Date.now() > deadline) throw error;
      }
      await page.waitForTimeout(50);
    }
  }
  const words = async (selector) => (await page.locator(selector).allInnerTexts()).map((it) => it.replace(/\s+/g, " "));
  const rows = (card) => page.evaluate(rowsIn, card ? `[aria-label="${card}"]` : "main");
  return {
    page,
    see,
    rows,
    seeRows: (card, wanted) => see(() => rows(card), wanted),
    seeText: (selector, wanted) => see(() => words(selector), wanted),
    open: (place) => page.goto(`${url}#/${place}`),
    follow: (name) => page.getByRole("link", { name, exact: true }).first().click(),
    press: (name) => page.getByRole("button", { name, exact: true }).first().click(),
    /** Asks main.rs to make something happen. */
    cue: (what) => console.log(what),
    async shoot(name) {
      assert.equal(await page.evaluate(() => window.injected), undefined, "markup was taken for markup");
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide`);
      await page.screenshot({ path: path.join(shots, `${name}.png`) });
    },
  };
}

/** Runs `script`, and fails on any error in the page, breach of its content policy, or request to elsewhere. */
async function walk(script) {
  const browser = await chromium.launch({ executablePath: findChromium() });
  const page = await browser.newPage({ viewport: { width: 1360, height: 880 }, timezoneId: "UTC" });
  page.setDefaultTimeout(PATIENCE_MS);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(`a request to ${request.url()}`));
  page.on("console", (message) => message.location().url.includes("/api/") || faults.push(message.text()));
  try {
    await script(helpers(page));
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, faults, await page.locator("body").innerText());
    process.exitCode = 1;
  }
  await browser.close();
}

module.exports = { MARKUP, walk };
