// Every page, on broker 1 of three.

const assert = require("node:assert/strict");
const { MARKUP, walk } = require("./browser.js");

async function overview({ page, open, see, seeRows, seeText, shoot }) {
  await open("");
  await seeText(".figure", /^Brokers up 3 \/ 3 Broker 1 is the controller$/m);
  await seeRows(
    "Brokers",
    /^1 \(this one\) \| Up ?Controller \| PLAINTEXT:.* free\n2 \| Up \|.* MB \| .* free\n3 \| Up \|/,
  );
  for (const chart of ["Throughput", "Records", "Produce latency", "Fetch latency"]) {
    await seeText(
      `[aria-label="${chart}"] .legend b`,
      (values) => values.length === 2 && values.every((it) => /^[1-9]/.test(it)),
    );
  }
  const line = page.locator('[aria-label="Throughput"] .line').first();
  const drawn = await line.getAttribute("d");
  await see(
    () => line.getAttribute("d"),
    (now) => now !== drawn,
  );
  await page.locator(".plot").first().press("ArrowLeft");
  await seeText(".chart h3", /^Produce latency at \d\d:\d\d:\d\d$/m);
  await shoot("overview");
}

async function shards({ page, follow, press, see, seeRows, seeText, shoot }) {
  await follow("Shards");
  await seeText(".heat-row > span", /^Shard 0 CPU \d+\nShard 1 CPU \d+$/);
  await page.locator(".heat-row i[title$=busy]").first().waitFor();
  await seeRows("Hottest partitions", /^load \| \d \|/m);
  const placed = async (partition) => {
    const all = await (await page.request.get(new URL("/api/shards", page.url()).href)).json();
    const find = (shard) => shard.partitions.filter((it) => it.topic === "load" && it.partition === partition);
    return all.flatMap((shard) => find(shard).map((it) => [shard.id, it.pinned]))[0];
  };

  await page
    .getByRole("button", { name: /^Move load-/ })
    .first()
    .click();
  const partition = Number((await page.locator("dialog h2").innerText()).split("-")[1]);
  const target = Number(await page.locator("dialog select").inputValue());
  assert.notEqual((await placed(partition))[0], target);
  await page.getByLabel("Pin it there").check();
  await shoot("move");
  await press("Move");
  await seeRows("Pinned partitions", new RegExp(`^load \\| ${partition} \\| ${target} ?Pinned`));
  assert.deepEqual(await placed(partition), [target, true]);
  await shoot("shards");

  await page
    .getByLabel("Pinned partitions")
    .getByRole("button", { name: /^Unpin/ })
    .click();
  await press("Unpin");
  await see(async () => (await placed(partition))[1], false);

  await press("Move a partition…");
  await page.getByRole("textbox", { name: "Topic" }).fill("orders");
  await press("Move");
  await seeText("dialog .banner", /^This broker serves no replica of that partition/);
  await page.keyboard.press("Escape");
  await press("Rebalance…");
  await seeText("dialog[open] p", /No move would|These moves would/);
  await page.keyboard.press("Escape");
}

async function topics({ page, follow, seeRows, shoot }) {
  await page.keyboard.press("3");
  await seeRows(
    null,
    /^archive \| Healthy \| 7 days \| 1 \| 1 \| 4 MB\nload .*\nlonely .*\norders \| Healthy \| 1 day \| 2 \| 2 \| [\d.]+ kB$/,
  );
  await shoot("topics");
  // By keyboard alone.
  await page.keyboard.press("/");
  await page.keyboard.type("ORD");
  await seeRows(null, /^orders [^\n]*$/);
  for (let tabs = 0; (await page.evaluate(() => document.activeElement.innerText)) !== "orders"; tabs++) {
    assert.ok(tabs < 10, "Tab does not reach the topic");
    await page.keyboard.press("Tab");
  }
  const refreshed = page.waitForResponse(/api\/topics/);
  await (await refreshed).finished();
  await page.keyboard.press("Enter");
  await seeRows(
    "Partitions",
    /^0 \| Healthy \| 2 \| 2 3 \| 2 3 \| 0 \| 120 \| [\d.]+ kB .*\n1 \| Healthy \| 3 \| 3 2 \| 3 2 \| 0 \| 4 \|/,
  );
  await shoot("partitions");
  await follow("Configuration");
  await seeRows(null, /^retention.ms .* \| 86400000 \(1 day\) \| This topic\n/);
  await shoot("configs");
}

async function records({ page, cue, follow, press, rows, see, seeRows, seeText, shoot }) {
  const offsets = async () => (await rows()).map((row) => Number(row.split(" ")[0]));
  const ends = async () => [(await offsets())[0], (await offsets()).at(-1)];
  await follow("Records");
  await seeRows(null, (all) => all.length === 54);
  await page.getByLabel("Partition").first().selectOption("0");
  await see(ends, [119, 70]);
  await press("Older");
  await see(ends, [69, 20]);
  await page.getByLabel("Offset or time").fill("100");
  await press("Go");
  await see(ends, [100, 119]);
  await page.getByLabel("Offset or time").fill("2001-01-01 00:00");
  await press("Go");
  await see(ends, [0, 49]);
  await press("Record 1 of partition 0");
  assert.equal(
    await page.getByLabel("Value", { exact: true }).innerText(),
    '{\n  "n": 1,\n  "id": 9007199254740993\n}',
  );
  await shoot("records");

  await page.getByLabel("Partition").first().selectOption("1");
  await seeRows(null, /^2 \| 1 \| [-\d :.]+ \| gone \| null \|/m);
  await press("Record 0 of partition 1");
  await seeText(".detail :is(pre, dt, dd)", [MARKUP, MARKUP, MARKUP, MARKUP]);
  await shoot("markup");
  await press("Record 0 of partition 1");
  await press("Record 3 of partition 1");
  await seeText(".detail pre", ["x".repeat(4096)]);
  await press("Load up to 1 MiB of it");
  await seeText(".detail pre", [`${"x".repeat(100_000)}end`]);
  await press("Record 3 of partition 1");
  await press("Record 1 of partition 1");
  await press("Hex");
  await seeText(".detail pre", ["00000000 00 ff 41 ..A"]);
  await press("Text");
  await seeText(".detail pre", ["\\x00\ufffdA"]);

  await press("Tail");
  await seeText("footer", /^Tailing/);
  cue("append");
  await seeRows(null, /^4 \| 1 \| .* \| fresh from the tail \| 19 B\n3 \|/);
}

async function groups({ follow, seeRows, seeText, shoot }) {
  await follow("Groups");
  await seeRows(null, /^idle \| Empty \| Classic \| \d \| 0 \| 1 \| 1 \| 37$/m);
  await seeRows(null, (all) => all[0].startsWith(`${MARKUP} | Stable | Classic`));
  await shoot("groups");
  await follow(MARKUP);
  await seeText("h1", [MARKUP]);
  await seeRows(
    "Members",
    ([only]) => only?.startsWith(`${MARKUP} | ${MARKUP}`) && only.endsWith("127.0.0.1 | orders 0–1"),
  );
  await seeRows("Offsets", (all) => all[0]?.startsWith(`orders | 0 | ${MARKUP} |`));
  await shoot("group");
  await follow("Groups");
  await follow("idle");
  await seeRows("Offsets", ["orders | 0 | Nobody | 83 | 120 | 37"]);
  await follow("83");
  await seeRows(null, /^83 \| 0 \|/);
}

async function reassignments({ cue, follow, seeRows, seeText, shoot }) {
  await follow("Reassignments");
  await seeText(".empty h3", ["No partition is moving"]);
  cue("reassign");
  await seeRows("Under way", /^archive \| 0 \| 2 \| 1 \| Copying \| [257][05]% \| [123] MB of 4 MB$/);
  await shoot("reassignments");
  cue("lift the throttle");
  await seeText(".empty h3", ["No partition is moving"]);
}

async function clients({ follow, seeRows, shoot }) {
  await follow("Clients");
  await seeRows(
    "Heaviest clients of broker 1",
    /^shardlog-bench \| .*ANONYMOUS \| 127.0.0.1 \| [\d.]+\/s \| [\d.]+ kB\/s/m,
  );
  await seeRows("Slow requests", /\| Produce \| shardlog-bench \| load-\d \| [\d.]+ [mµ]?s \| [A-Z]/);
  await shoot("clients");
}

async function trouble({ cue, follow, open, seeRows, seeText, shoot }) {
  await follow("Overview");
  cue("kill broker 3");
  await seeRows("Partitions that need attention", /^lonely \| 0 \| Offline \| – \| 3 \|.*\n.* \| Under-replicated \|/);
  await seeRows("Brokers", /^3 \| Down \|/m);
  await shoot("trouble");
  await open("topics/orders");
  await seeRows("Partitions", /^1 \| Under-replicated \| 2 \| 3 2 \| 2 \| 0 \| 5 \|/m);
  await open("topics/lonely/records");
  await seeText(".empty h3", ["Offline"]);
  await shoot("offline");
}

walk(async (on) => {
  const ground = () => on.page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await overview(on);
  await shards(on);
  await topics(on);
  const light = await ground();
  await on.press("Dark");
  await on.page.reload();
  await on.see(ground, (colour) => colour !== light);
  await records(on);
  await groups(on);
  await reassignments(on);
  await clients(on);
  await trouble(on);
});
