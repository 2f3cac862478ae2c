// 10,000 partitions. No answer and no page grows with them.

const assert = require("node:assert/strict");
const { walk } = require("./browser.js");

const MAX_ANSWER_BYTES = 50_000;

walk(async ({ page, follow, open, press, seeRows, seeText, shoot }) => {
  const lengths = [];
  page.on("response", (response) => lengths.push(Number(response.headers()["content-length"])));
  await open("");
  await seeText(".figure", /^Partitions 10,000 In 61 topics$/m);
  await follow("Shards");
  await seeRows("Each shard", /^0 \| .* \| [45],\d\d\d \|/);
  await follow("Topics");
  await seeText("footer", /^1–50 of 61/);
  await press("Next");
  await seeRows(null, (rows) => rows.length === 11 && rows[0].startsWith("narrow-50 "));
  await page.getByRole("link", { name: "Partitions" }).click();
  await seeRows(null, /^wide \| Healthy \| 7 days \| 9,940 \|/);
  await follow("wide");
  await seeRows("Partitions", (rows) => rows.length === 50);
  await press("Last");
  await seeText("footer", /^9,901–9,940 of 9,940/);
  await shoot("large");
  await follow("Records of partition 9939");
  await seeRows(null, /^0 \| 9939 \| .* in the last partition/);
  assert.ok(Math.max(...lengths) < MAX_ANSWER_BYTES, `an answer had ${Math.max(...lengths)} bytes`);
});
