// The cluster's health and brokers, and this broker's traffic.

import { get } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { UNKNOWN, byteRate, bytes, count, latency, plural, rate } from "../format.js";
import { adjust, current, link, numberIn } from "../route.js";
import { loadTraffic } from "../traffic.js";
import {
  PLACEMENT_COLUMNS,
  badge,
  card,
  faint,
  figures,
  meter,
  pager,
  segments,
  table,
  topicLink,
} from "../widgets.js";

const UNHEALTHY_ROWS = 5;
const DISKS_EVERY_MS = 5000;

/** @type {Record<Broker["state"], [import("../widgets.js").Tone, string]>} */
const STATES = {
  up: ["good", "Up"],
  down: ["bad", "Down"],
  stopping: ["warn", "Stopping"],
  leaving: ["warn", "Leaving"],
  maintenance: ["warn", "In maintenance"],
};

/** @type {{ disks: Disk[], problems: string[] }} */
let space = { disks: [], problems: [] };
let disksDueMs = 0;

/** Not awaited: a broker that hangs must not stop the charts. */
function updateDisks() {
  if (performance.now() < disksDueMs) return;
  disksDueMs = Infinity;
  get("cluster/disks")
    .then((answer) => {
      [space, disksDueMs] = [answer, performance.now() + DISKS_EVERY_MS];
    })
    .catch(() => {
      disksDueMs = 0;
    });
}

/** @returns {Promise<import("../live.js").View>} */
export async function overviewPage() {
  updateDisks();
  /** @type {[Sample[], Paged<"partitions", Placement>]} */
  const [samples, unhealthy] = await Promise.all([
    loadTraffic(),
    get("cluster/unhealthy", { skip: numberIn("skip"), limit: UNHEALTHY_ROWS }),
  ]);
  return {
    refreshMs: 1000,
    problems: space.problems,
    draw: (cluster) => [
      summary(cluster),
      unhealthy.total > 0 && attention(unhealthy),
      traffic(cluster, samples),
      brokers(cluster),
    ],
  };
}

/** @param {Cluster} cluster */
function summary({ brokers, controller, topics, partitions, unhealthy }) {
  const down = brokers.filter((it) => it.state === "down").length;
  const short = unhealthy.under_replicated + unhealthy.under_min_isr;
  const stored = space.disks.length ? space.disks.reduce((sum, it) => sum + it.log_bytes, 0) : null;
  return figures([
    {
      label: "Brokers up",
      value: [brokers.length - down, faint(` / ${brokers.length}`)],
      note: controller === null ? "No controller" : `Broker ${controller} is the controller`,
      tone: (down > 0 || controller === null) && "bad",
    },
    {
      label: "Partitions",
      value: count(partitions),
      note: h("a", { href: link(["topics"]) }, `In ${plural(topics, "topic")}`),
    },
    {
      label: "Offline",
      value: count(unhealthy.offline),
      note: unhealthy.offline ? "No reads or writes" : "All have a leader",
      tone: unhealthy.offline > 0 && "bad",
    },
    {
      label: "Under-replicated",
      value: count(short),
      note: unhealthy.under_min_isr
        ? `${count(unhealthy.under_min_isr)} below min ISR`
        : short
          ? "Still taking writes"
          : "No follower is behind",
      tone: unhealthy.under_min_isr ? "bad" : short > 0 && "warn",
    },
    { label: "Stored", value: bytes(stored), note: "Over all replicas" },
  ]);
}

/** @param {Paged<"partitions", Placement>} unhealthy */
function attention({ partitions, total }) {
  return card(
    "Partitions that need attention",
    h("a", { href: link(["topics"], { unhealthy: true, internal: true }) }, "By topic"),
    table(partitions, (it) => `${it.topic}/${it.partition}`, [
      { title: "Topic", kind: "name", cell: (it) => topicLink(it.topic) },
      { title: "Partition", kind: "number", cell: (it) => it.partition },
      ...PLACEMENT_COLUMNS,
    ]),
    pager(total, "skip", UNHEALTHY_ROWS),
  );
}

/** @param {Cluster} cluster @param {Sample[]} samples */
function traffic(cluster, samples) {
  const minutes = current().query.get("minutes") === "5" ? "5" : "1";
  const common = { samples, windowMs: Number(minutes) * 60_000 };
  /** @param {"produce" | "fetch"} kind @param {string} title */
  const latencies = (kind, title) => {
    /** @type {import("../chart.js").Series[]} */
    const series = [
      { name: "Median", value: (it) => it[kind]?.p50_ms },
      { name: "p99", value: (it) => it[kind]?.p99_ms },
    ];
    return chart({ ...common, title, series, format: latency, least: 0.1, idle: `No ${kind} requests` });
  };
  return card(
    `Traffic on broker ${cluster.broker}`,
    [
      faint(`Requests: ${rate(samples.at(-1)?.requests_per_second ?? 0)}`),
      segments("Time shown", { 1: "1 min", 5: "5 min" }, minutes, (it) => adjust({ minutes: it })),
    ],
    h(
      "div.charts",
      {},
      chart({
        ...common,
        title: "Throughput",
        format: byteRate,
        least: 1000,
        series: [
          { name: "In", value: (it) => it.received_bytes_per_second },
          { name: "Out", value: (it) => it.sent_bytes_per_second },
        ],
      }),
      chart({
        ...common,
        title: "Records",
        format: rate,
        least: 10,
        series: [
          { name: "Produced", value: (it) => it.produced_records_per_second },
          { name: "Consumed", value: (it) => it.consumed_records_per_second },
        ],
      }),
      latencies("produce", "Produce latency"),
      latencies("fetch", "Fetch latency"),
    ),
  );
}

/** Its fullest disk. @param {Disk[]} disks */
function fullness(disks) {
  const known = disks.flatMap(({ path, total_bytes, usable_bytes }) =>
    total_bytes && usable_bytes !== null ? [{ path, usable_bytes, used: 1 - usable_bytes / total_bytes }] : [],
  );
  const [worst] = known.sort((one, other) => other.used - one.used);
  if (!worst) return UNKNOWN;
  const tone = worst.used > 0.95 ? "bad" : worst.used > 0.9 ? "warn" : "info";
  return h(
    "span",
    { title: worst.path },
    meter(worst.used, "Disk space taken", tone, `${bytes(worst.usable_bytes)} free`),
  );
}

/** @param {Cluster} cluster */
function brokers(cluster) {
  /** @param {Broker} broker */
  const disksOf = ({ id }) => space.disks.filter((it) => it.broker === id);
  /** @param {Disk[]} disks */
  const stored = (disks) => bytes(disks.length ? disks.reduce((sum, it) => sum + it.log_bytes, 0) : null);
  return card(
    "Brokers",
    faint(["Cluster ", h("code", {}, cluster.cluster_id)]),
    table(cluster.brokers, (it) => it.id, [
      { title: "Broker", cell: (it) => [h("b", {}, it.id), it.id === cluster.broker && faint(" (this one)")] },
      {
        title: "Status",
        cell: (it) => [badge(...STATES[it.state]), it.id === cluster.controller && badge("info", "Controller")],
      },
      { title: "Listeners", cell: (it) => it.listeners.map((listener) => h("div", {}, h("code", {}, listener))) },
      { title: "Rack", cell: (it) => it.rack ?? faint(UNKNOWN) },
      { title: "Shards", kind: "number", cell: (it) => count(it.shards) },
      { title: "Leaders", kind: "number", cell: (it) => count(it.leaders) },
      { title: "Replicas", kind: "number", cell: (it) => count(it.replicas) },
      { title: "Stored", kind: "number", cell: (it) => stored(disksOf(it)) },
      { title: "Disk", cell: (it) => fullness(disksOf(it)) },
    ]),
  );
}
