// This broker's cores: how busy each is, what keeps it so, and moving partitions between them.

import { get, post } from "../api.js";
import { field, openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { UNKNOWN, byteRate, clock, count, latency, percent, plural, rate } from "../format.js";
import { numberIn } from "../route.js";
import { loadTraffic } from "../traffic.js";
import { PAGE_ROWS, badge, card, empty, faint, meter, pager, table, topicLink } from "../widgets.js";

/** @typedef {Owned & { shard: number }} Placed */

const SECONDS_SHOWN = 60;
const HOTTEST_SHOWN = 10;
const HEAT_LEVELS = 8;

/** @returns {Promise<import("../live.js").View>} */
export async function shardsPage() {
  /** @type {[Sample[], Shard[]]} */
  const [samples, shards] = await Promise.all([loadTraffic(), get("shards/summary")]);
  return {
    refreshMs: 1000,
    draw: (cluster) => [heatMap(cluster, shards, samples), hottest(shards), pinned(shards), details(shards)],
  };
}

/** @param {number} busy */
const heat = (busy) => `heat-${Math.min(HEAT_LEVELS, Math.ceil(Math.max(0, busy - 0.01) * HEAT_LEVELS))}`;

/** @param {Cluster} cluster @param {Shard[]} shards @param {Sample[]} samples */
function heatMap(cluster, shards, samples) {
  const recent = samples.slice(-SECONDS_SHOWN);
  /** @type {(Sample | undefined)[]} */
  const columns = [...Array(SECONDS_SHOWN - recent.length), ...recent];
  const rows = shards.map(({ id, cpu, busy }) => {
    const cells = columns.map((it) =>
      it?.busy[id] === undefined
        ? h("i")
        : h(`i.${heat(it.busy[id])}`, { title: `${clock(it.at_ms)}: ${percent(it.busy[id])} busy` }),
    );
    const strip = h("div.strip", { role: "img", "aria-label": `How busy shard ${id} was in the last minute` }, cells);
    return h(
      "div.heat-row",
      {},
      h("span", {}, h("b", {}, `Shard ${id}`), faint(` CPU ${cpu}`)),
      strip,
      h("b.number", {}, percent(busy)),
    );
  });
  const levels = Array.from({ length: HEAT_LEVELS + 1 }, (_, level) => h(`i.heat-${level}`));
  const scale = h(
    "div.heat-scale",
    {},
    h("span", {}, "A minute ago"),
    h("span.levels", {}, "Idle", h("span.strip", {}, levels), "Busy"),
    h("span", {}, "Now"),
  );
  return card(
    `Load on the cores of broker ${cluster.broker}`,
    [
      h("button", { onclick: () => move(shards) }, "Move a partition…"),
      h("button", { onclick: rebalance }, "Rebalance…"),
    ],
    h(shards.length > 8 ? "div.heat-map.dense" : "div.heat-map", {}, rows, scale),
  );
}

/** @param {Shard[]} shards @returns {import("../widgets.js").Column<Placed>} */
function actions(shards) {
  /** @param {Placed} it @param {string} verb @param {() => void} onclick */
  const button = (it, verb, onclick) =>
    h("button.small", { "aria-label": `${verb} ${it.topic}-${it.partition}`, onclick }, `${verb}…`);
  return {
    title: "Actions",
    kind: "actions",
    cell: (it) => [
      button(it, "Move", () => move(shards, it)),
      it.pinned ? button(it, "Unpin", () => unpin(it)) : button(it, "Pin", () => move(shards, it, true)),
    ],
  };
}

/** @type {import("../widgets.js").Column<Placed>[]} */
const PLACED_COLUMNS = [
  { title: "Topic", kind: "name", cell: (it) => topicLink(it.topic) },
  { title: "Partition", kind: "number", cell: (it) => it.partition },
  { title: "Shard", cell: (it) => [h("span.chip", {}, it.shard), it.pinned && badge("info", "Pinned")] },
];

/** @param {Placed} it */
const keyOf = (it) => `${it.topic}/${it.partition}`;

/** @type {(Hot & Placed)[]} */
let hottestRows = [];

/** @param {Shard[]} shards */
function hottest(shards) {
  const all = shards.flatMap(({ id, hottest }) => hottest.map((it) => ({ ...it, shard: id })));
  const latest = new Map(all.map((it) => [keyOf(it), it]));
  // A button must not slide away from under the pointer or the keyboard.
  const isAimedAt = document.querySelector('[data-key="Hottest partitions"] :is(td.actions:hover, :focus-visible)');
  const rows = (hottestRows = isAimedAt
    ? hottestRows.map((it) => latest.get(keyOf(it)) ?? it)
    : all.sort((one, other) => other.load - one.load).slice(0, HOTTEST_SHOWN));
  return card(
    "Hottest partitions",
    faint("Load is a share of one shard's time"),
    rows.length === 0
      ? empty("shards", "All is quiet", "Partitions appear here while they are written or read.")
      : table(rows, keyOf, [
          ...PLACED_COLUMNS,
          { title: "Load", cell: (it) => meter(it.load, "Load") },
          { title: "Requests", kind: "number", cell: (it) => rate(it.requests_per_second) },
          { title: "Written", kind: "number", cell: (it) => byteRate(it.written_bytes_per_second) },
          actions(shards),
        ]),
  );
}

/** @param {Shard[]} shards */
function pinned(shards) {
  const all = shards.flatMap(({ id, pinned }) => pinned.map((it) => ({ ...it, shard: id })));
  const rows = all.slice(numberIn("skip") ?? 0).slice(0, PAGE_ROWS);
  const note = faint("The balancer leaves these where they are");
  return (
    all.length > 0 &&
    card("Pinned partitions", note, table(rows, keyOf, [...PLACED_COLUMNS, actions(shards)]), pager(all.length))
  );
}

/** @param {Shard[]} shards */
function details(shards) {
  return card(
    "Each shard",
    faint("Over the last second"),
    table(shards, (it) => it.id, [
      {
        title: "Shard",
        cell: (it) => [
          h("span.chip", {}, it.id),
          it.reserved_for.length > 0 && badge("info", `Reserved for ${it.reserved_for.join(", ")}`),
        ],
      },
      {
        title: "Hottest",
        kind: "name",
        cell: ({ hottest: [it] }) => (it ? [topicLink(it.topic), faint(`-${it.partition}`)] : faint(UNKNOWN)),
      },
      { title: "Partitions", kind: "number", cell: (it) => count(it.partition_count) },
      { title: "Connections", kind: "number", cell: (it) => count(it.connections) },
      { title: "Requests", kind: "number", cell: (it) => rate(it.requests_per_second) },
      { title: "In", kind: "number", cell: (it) => byteRate(it.received_bytes_per_second) },
      { title: "Out", kind: "number", cell: (it) => byteRate(it.sent_bytes_per_second) },
      { title: "Crossing", kind: "number", cell: (it) => percent(it.crossing) },
      { title: "Longest stall", kind: "number", cell: (it) => latency(it.longest_stall_ms) },
    ]),
  );
}

/** @param {Shard[]} shards @param {Placed} [known] @param {boolean} [toPin] */
function move(shards, known, toPin = false) {
  const idlest = shards.filter((it) => it.id !== known?.shard).sort((one, other) => one.busy - other.busy)[0];
  const suggested = toPin ? known?.shard : idlest?.id;
  const options = shards.map(({ id, busy }) =>
    h(
      "option",
      { value: id, selected: id === suggested },
      `Shard ${id}, ${percent(busy)} busy${id === known?.shard ? " (where it is now)" : ""}`,
    ),
  );
  const body = [
    h("p", {}, "Its requests wait for a moment while it moves."),
    !known && field("Topic", h("input", { name: "topic", required: true, spellcheck: "false" })),
    !known && field("Partition", h("input", { name: "partition", type: "number", min: 0, value: 0, required: true })),
    field("Shard", h("select", { name: "shard" }, options)),
    !known?.pinned &&
      h(
        "label.check",
        {},
        h("input", { type: "checkbox", name: "pin", checked: toPin }),
        "Pin it there, so that the balancer leaves it alone",
      ),
  ];
  /** @param {FormData} form */
  const act = async (form) => {
    const { topic, partition } = known ?? {
      topic: String(form.get("topic")).trim(),
      partition: Number(form.get("partition")),
    };
    const placed = await post("shards/move", {
      topic,
      partition,
      shard: Number(form.get("shard")),
      pin: form.has("pin"),
    });
    return `${topic}-${partition} is ${placed.pinned ? "pinned to" : "now on"} shard ${placed.shard}.`;
  };
  const verb = toPin ? "Pin" : "Move";
  openDialog(`${verb} ${known ? `${known.topic}-${known.partition}` : "a partition"}`, body, { verb, act });
}

/** @param {Placed} it */
function unpin({ topic, partition }) {
  const act = () => post("shards/unpin", { topic, partition }).then(() => `${topic}-${partition} is no longer pinned.`);
  openDialog(`Unpin ${topic}-${partition}`, h("p", {}, "It stays where it is, until the balancer moves it."), {
    verb: "Unpin",
    act,
  });
}

async function rebalance() {
  /** @type {Plan | Error} */
  const plan = await get("shards/plan").catch((error) => error);
  if (plan instanceof Error) return openDialog("Rebalance", h("p.banner.bad", {}, plan.message));
  if (plan.moves.length === 0) return openDialog("Rebalance", h("p", {}, "No move would make the load more even."));
  const [before, after] = [plan.before, plan.after].map((loads) => percent(Math.max(...loads)));
  const body = [
    h(
      "p",
      {},
      `These moves would take the busiest shard from ${before} to ${after}. The plan is made afresh when it is carried out.`,
    ),
    table(plan.moves, (it) => plan.moves.indexOf(it), [
      { title: "What", cell: (it) => (it.topic === null ? "A connection" : `${it.topic}-${it.partition}`) },
      { title: "Shard", cell: (it) => `${it.from} → ${it.to}` },
      { title: "Load", kind: "number", cell: (it) => percent(it.load) },
    ]),
  ];
  const act = async () => {
    /** @type {Plan} */
    const { moves } = await post("shards/rebalance");
    const failed = moves.filter((it) => it.error);
    return `Made ${plural(moves.length - failed.length, "move")}.${failed.length ? ` ${failed.length} failed: ${failed[0].error}.` : ""}`;
  };
  openDialog("Rebalance", body, { verb: "Rebalance", act });
}
