// The list of topics, and one topic's partitions and settings.

import { ApiError, get } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, plural, span } from "../format.js";
import { current, link, numberIn } from "../route.js";
import {
  PLACEMENT_COLUMNS,
  badge,
  card,
  empty,
  faint,
  figures,
  flagButton,
  pager,
  searchBox,
  table,
  topicLink,
  troubleBadges,
} from "../widgets.js";
import { recordsPage } from "./records.js";

const TABS = { partitions: "Partitions", records: "Records", configs: "Configuration" };

/** @param {Topic} topic */
function retention({ retention_ms, retention_bytes, compacted }) {
  const limits = [
    compacted && "Compacted",
    retention_ms !== null && span(retention_ms),
    retention_bytes !== null && bytes(retention_bytes),
  ];
  return limits.filter(Boolean).join(", ") || "For ever";
}

/** @returns {Promise<import("../live.js").View>} */
export async function topicsPage() {
  const { query } = current();
  const [search, unhealthy] = [query.get("search"), query.has("unhealthy")];
  const filter = {
    search,
    unhealthy,
    internal: query.has("internal"),
    sort: query.get("sort"),
    skip: numberIn("skip"),
  };
  /** @type {Paged<"topics", Topic>} */
  const { topics, total, problems } = await get("topics", filter);
  const none = () => {
    if (search) return empty("search", "No topic matches", "Try a shorter part of its name.");
    if (unhealthy) return empty("check", "Every topic is healthy");
    return empty(
      "topics",
      "No topics yet",
      "Create one from a terminal:",
      h("code.command", {}, "shardlog topic create greetings --partitions 3"),
    );
  };
  const list = () =>
    table(topics, (it) => it.name, [
      {
        title: "Topic",
        kind: "name",
        sort: "",
        cell: (it) => [topicLink(it.name), it.internal && badge("plain", "Internal")],
      },
      { title: "Status", cell: (it) => troubleBadges(it.unhealthy) },
      { title: "Retention", cell: retention },
      { title: "Partitions", kind: "number", sort: "partitions", cell: (it) => count(it.partitions) },
      { title: "Replicas", kind: "number", cell: (it) => it.replication_factor },
      { title: "Size", kind: "number", sort: "size", cell: (it) => bytes(it.size_bytes) },
    ]);
  const tools = () =>
    h(
      "header",
      {},
      searchBox("Search topics"),
      flagButton("unhealthy", "Unhealthy only"),
      flagButton("internal", "Show internal"),
      h("div.aside", {}, faint(plural(total, "topic"))),
    );
  return { problems, draw: () => h("section.card", {}, tools(), total ? list() : none(), pager(total)) };
}

/** @param {string} name */
export function topicTabs(name) {
  const open = current().parts[2] ?? "partitions";
  const tabs = Object.entries(TABS).map(([tab, title]) =>
    h("a", { href: link(["topics", name, tab]), "aria-current": tab === open && "page" }, title),
  );
  return h("nav.tabs", { "data-key": "tabs", "aria-label": "Topic" }, tabs);
}

/** @param {string} name @param {string} [tab] @returns {Promise<import("../live.js").View>} */
export async function topicPage(name, tab = "partitions") {
  const path = `topics/${encodeURIComponent(name)}`;
  if (tab === "records") return recordsPage(path);
  if (tab === "configs") return configsPage(await get(path));
  if (tab !== "partitions") throw new ApiError(404, "there is no such page");
  /** @type {[DescribedTopic, Paged<"partitions", Partition>]} */
  const [topic, page] = await Promise.all([get(path), get(`${path}/partitions`, { skip: numberIn("skip") })]);
  return {
    problems: [...new Set([...topic.problems, ...(page.problems ?? [])])],
    draw: () => [summary(topic), partitions(page)],
  };
}

/** @param {Topic} topic */
function summary(topic) {
  const { offline, under_min_isr, under_replicated } = topic.unhealthy;
  const unwell = offline + under_min_isr + under_replicated;
  const isTrimmed = topic.retention_ms !== null || topic.retention_bytes !== null;
  const fate = isTrimmed
    ? "Older segments are deleted"
    : topic.compacted
      ? "Each key's latest record stays"
      : "Nothing is deleted";
  return figures([
    {
      label: "Partitions",
      value: count(topic.partitions),
      note: unwell ? `${count(unwell)} not healthy` : "All healthy",
      tone: offline + under_min_isr ? "bad" : unwell > 0 && "warn",
    },
    {
      label: "Replicas",
      value: topic.replication_factor,
      note: `acks=all needs ${Math.min(topic.min_insync_replicas, topic.replication_factor)} in sync`,
    },
    { label: "Size", value: bytes(topic.size_bytes), note: "One copy of each partition" },
    { label: "Retention", value: retention(topic), note: fate },
  ]);
}

/** @param {Paged<"partitions", Partition>} page */
function partitions({ partitions, total }) {
  /** @param {Partition} it */
  const browse = ({ topic, partition }) =>
    h(
      "a",
      { href: link(["topics", topic, "records"], { partition }), "aria-label": `Records of partition ${partition}` },
      "Records",
    );
  return card(
    "Partitions",
    faint("The first replica is the preferred leader"),
    table(partitions, (it) => it.partition, [
      { title: "Partition", cell: (it) => h("b", {}, it.partition) },
      ...PLACEMENT_COLUMNS,
      { title: "Start offset", kind: "number", cell: (it) => count(it.start_offset) },
      { title: "End offset", kind: "number", cell: (it) => count(it.end_offset) },
      { title: "Size", kind: "number", cell: (it) => bytes(it.size_bytes) },
      { title: "Browse", kind: "actions", cell: browse },
    ]),
    pager(total),
  );
}

/** What a large number of milliseconds or bytes comes to. @param {Setting} setting */
function gloss({ name, value }) {
  const number = Number(value);
  if (number >= 2 ** 63) return "no limit";
  return number >= 1000 && (name.endsWith(".ms") ? span(number) : name.endsWith(".bytes") && bytes(number));
}

/** @param {Setting} setting */
const rank = ({ source, has_effect }) => (source === "topic" ? 0 : source !== "default" ? 1 : has_effect ? 2 : 3);

/** @param {DescribedTopic} topic @returns {import("../live.js").View} */
function configsPage({ configs, id }) {
  const search = current().query.get("search")?.toLowerCase() ?? "";
  const rows = configs.filter((it) => it.name.includes(search));
  rows.sort((one, other) => rank(one) - rank(other));
  const sources = { topic: "This topic", broker: "This broker", cluster: "The cluster" };
  const list = () =>
    table(rows, (it) => it.name, [
      {
        title: "Setting",
        kind: "prose",
        cell: (it) => [h("code.setting", {}, it.name), h("div.faint", {}, it.doc.replaceAll("`", ""))],
      },
      {
        title: "Value",
        kind: "prose",
        cell: (it) =>
          it.value ? [h("code", {}, it.value.slice(0, 2000)), gloss(it) && faint(` (${gloss(it)})`)] : faint("(empty)"),
      },
      {
        title: "Set by",
        cell: ({ source }) =>
          source === "default" ? faint("Default") : badge(source === "topic" ? "info" : "plain", sources[source]),
      },
    ]);
  const tools = () =>
    h("header", {}, searchBox("Search settings"), h("div.aside", {}, faint(["Topic id ", h("code", {}, id)])));
  return {
    refreshMs: 5000,
    draw: () => h("section.card", {}, tools(), rows.length ? list() : empty("search", "No setting matches")),
  };
}
