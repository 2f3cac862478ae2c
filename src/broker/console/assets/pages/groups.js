// Consumer groups, and one group's members and lag.

import { get } from "../api.js";
import { h } from "../dom.js";
import { UNKNOWN, count, plural, ranges } from "../format.js";
import { current, link, numberIn } from "../route.js";
import { badge, card, clipped, empty, faint, figures, pager, searchBox, table, topicLink } from "../widgets.js";

const TOPICS_SHOWN = 20;

/** @param {string} state */
const stateName = (state) => state.replace(/(?<=.)[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);

/** @param {string} state */
const toneOf = (state) => (state === "Stable" ? "good" : state === "Empty" || state === "Dead" ? "plain" : "warn");

/** @param {Group} group */
const protocol = ({ type }) => (type === "consumer" ? "Consumer (KIP-848)" : "Classic");

/** Lag beside a bar that compares it with the other rows'. @param {{ lag: number | null }[]} rows */
function lagCell(rows) {
  const most = Math.max(1, ...rows.map((it) => it.lag ?? 0));
  return (/** @type {{ lag: number | null }} */ { lag }) =>
    h(
      "span.meter.lag",
      {},
      h("span", {}, count(lag)),
      h("span.bar.warn", {}, h("span", { style: `width: ${((lag ?? 0) / most) * 100}%` })),
    );
}

/** @returns {Promise<import("../live.js").View>} */
export async function groupsPage() {
  const search = current().query.get("search");
  /** @type {Paged<"groups", Group> & { refresh_ms: number }} */
  const { groups, total, problems, refresh_ms } = await get("groups", { search, skip: numberIn("skip") });
  const none = () =>
    search
      ? empty("search", "No group matches", "Try a shorter part of its id.")
      : empty(
          "groups",
          "No groups yet",
          "A group appears once a consumer joins it:",
          h("code.command", {}, "shardlog consume greetings --group readers"),
        );
  const list = () =>
    table(groups, (it) => it.id, [
      { title: "Group", kind: "name", cell: (it) => h("a", { href: link(["groups"], { id: it.id }) }, clipped(it.id)) },
      { title: "State", cell: (it) => badge(toneOf(it.state), stateName(it.state)) },
      { title: "Protocol", cell: protocol },
      { title: "Coordinator", cell: (it) => h("span.chip", {}, it.coordinator) },
      { title: "Members", kind: "number", cell: (it) => count(it.member_count) },
      { title: "Topics", kind: "number", cell: (it) => count(it.topic_count) },
      { title: "Partitions", kind: "number", cell: (it) => count(it.partition_count) },
      { title: "Lag", kind: "number", cell: lagCell(groups) },
    ]);
  const tools = () => h("header", {}, searchBox("Search groups"), h("div.aside", {}, faint(plural(total, "group"))));
  return {
    problems,
    refreshMs: refresh_ms,
    draw: () => h("section.card", {}, tools(), total ? list() : none(), pager(total)),
  };
}

/** @param {string} id @returns {Promise<import("../live.js").View>} */
export async function groupPage(id) {
  /** @type {DescribedGroup} */
  const group = await get("group", {
    id,
    sort: current().query.get("sort"),
    skip: numberIn("skip"),
    skip_members: numberIn("members"),
  });
  const summary = () =>
    figures([
      {
        label: "State",
        value: stateName(group.state),
        note: `${protocol(group)} protocol`,
        tone: toneOf(group.state) === "warn" && "warn",
      },
      {
        label: "Members",
        value: count(group.member_count),
        note: group.assignor ? ["Assignor: ", clipped(group.assignor)] : "No assignor",
      },
      {
        label: "Lag",
        value: count(group.lag),
        note: `Over ${plural(group.partition_count ?? 0, "partition")} of ${plural(group.topic_count ?? 0, "topic")}`,
      },
      { label: "Coordinator", value: `Broker ${group.coordinator}`, note: "Holds its commits" },
    ]);
  return {
    problems: group.problems,
    refreshMs: group.refresh_ms,
    draw: () => [summary(), members(group), positions(group)],
  };
}

/** @param {Member} member */
function assignment({ assignment }) {
  const topics = assignment
    .slice(0, TOPICS_SHOWN)
    .map((it) => h("div.share", {}, topicLink(it.topic), faint(clipped(ranges(it.partitions)))));
  const more = assignment.length > TOPICS_SHOWN && faint(`and ${count(assignment.length - TOPICS_SHOWN)} more`);
  return topics.length ? [...topics, more] : faint("Nothing");
}

/** @param {DescribedGroup} group */
function members({ members, member_count }) {
  if (!member_count)
    return card("Members", null, empty("groups", "No members", "No consumer of this group is running."));
  return card(
    "Members",
    null,
    table(members, (it) => it.member_id, [
      { title: "Client id", kind: "name", cell: (it) => clipped(it.client_id) },
      {
        title: "Member id",
        cell: (it) => [
          faint(clipped(it.member_id)),
          it.instance_id !== null && h("div", {}, "Instance ", clipped(it.instance_id)),
        ],
      },
      { title: "Host", cell: (it) => h("code", {}, it.host.replace(/^\//, "")) },
      { title: "Assignment", cell: assignment },
    ]),
    pager(member_count, "members"),
  );
}

/** @param {DescribedGroup} group */
function positions({ partitions, partition_count }) {
  if (!partition_count)
    return card("Offsets", null, empty("topics", "No offsets", "The group has committed nothing yet."));
  /** @param {Position} it */
  const committed = ({ topic, partition, committed: offset }) =>
    offset === null
      ? UNKNOWN
      : h(
          "a",
          {
            href: link(["topics", topic, "records"], { partition, offset, ascending: true }),
            title: "The records that it reads next",
          },
          count(offset),
        );
  return card(
    "Offsets",
    faint("Lag is the end offset less the committed one"),
    table(partitions, (it) => `${it.topic}/${it.partition}`, [
      { title: "Topic", kind: "name", sort: "", cell: (it) => topicLink(it.topic) },
      { title: "Partition", kind: "number", cell: (it) => it.partition },
      { title: "Read by", cell: (it) => (it.client_id === null ? faint("Nobody") : clipped(it.client_id)) },
      { title: "Committed", kind: "number", cell: committed },
      { title: "End offset", kind: "number", cell: (it) => count(it.end_offset) },
      { title: "Lag", kind: "number", sort: "lag", cell: lagCell(partitions) },
    ]),
    pager(partition_count),
  );
}
