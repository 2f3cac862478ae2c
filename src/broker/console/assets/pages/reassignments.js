// Partitions that are moving between brokers, and how far they have got.

import { get } from "../api.js";
import { h } from "../dom.js";
import { UNKNOWN, byteRate, bytes, count, percent, span } from "../format.js";
import { numberIn } from "../route.js";
import { badge, brokerChips, card, empty, figures, meter, pager, table, topicLink } from "../widgets.js";

/** @typedef {Paged<"reassignments", Reassignment> & { bytes: number, copied_bytes: number }} Answer */

const RATE_WINDOW_MS = 30_000;

/** @type {{ ms: number, left: number }[]} */
let history = [];

/** The bytes by which what is left shrinks in a second, if it does. @param {number} left */
function pace(left) {
  const ms = performance.now();
  history = [...history.filter((it) => ms - it.ms < RATE_WINDOW_MS), { ms, left }];
  const [first] = history;
  return first.left > left ? ((first.left - left) / (ms - first.ms)) * 1000 : null;
}

/** @returns {Promise<import("../live.js").View>} */
export async function reassignmentsPage() {
  /** @type {Answer} */
  const answer = await get("reassignments", { skip: numberIn("skip") });
  if (answer.total === 0) {
    history = [];
    const advice = [
      "Moves between brokers appear here, with their progress. To plan some:",
      h("code.command", {}, "shardlog cluster rebalance --dry-run"),
    ];
    return { draw: () => h("section.card", {}, empty("check", "No partition is moving", ...advice)) };
  }
  const isStuck = answer.reassignments.some((it) => it.waiting_for.length > 0);
  const speed = isStuck ? null : pace(answer.bytes - answer.copied_bytes);
  return { problems: answer.problems, draw: () => [summary(answer, speed, isStuck), list(answer)] };
}

/** @param {{ bytes: number, copied_bytes: number }} it */
const share = (it) => (it.bytes ? it.copied_bytes / it.bytes : 0);

/** @param {Answer} answer @param {number | null} speed @param {boolean} isStuck */
function summary(answer, speed, isStuck) {
  const left = answer.bytes - answer.copied_bytes;
  return figures([
    { label: "Partitions moving", value: count(answer.total), note: "Each leaves the list when it is done" },
    { label: "Copied", value: percent(share(answer)), note: `${bytes(answer.copied_bytes)} of ${bytes(answer.bytes)}` },
    {
      label: "Time left",
      value: speed ? span(Math.ceil(left / speed) * 1000) : UNKNOWN,
      note: speed ? `Gaining ${byteRate(speed)}` : isStuck ? "A broker is down" : "No gain seen yet",
    },
  ]);
}

/** @param {Answer} answer */
function list({ reassignments, total }) {
  return card(
    "Under way",
    null,
    table(reassignments, (it) => `${it.topic}/${it.partition}`, [
      { title: "Topic", kind: "name", cell: (it) => topicLink(it.topic) },
      { title: "Partition", kind: "number", cell: (it) => it.partition },
      { title: "From", cell: (it) => brokerChips(it.from, (id) => !it.to.includes(id) && ["leaving", "gives it up"]) },
      { title: "To", cell: (it) => brokerChips(it.to, (id) => !it.from.includes(id) && ["leader", "is copying it"]) },
      {
        title: "Status",
        cell: (it) =>
          it.waiting_for.length
            ? badge("bad", `Waiting for broker ${it.waiting_for.join(", ")}`)
            : badge("info", "Copying"),
      },
      { title: "Progress", kind: "wide", cell: (it) => meter(share(it), "Copied") },
      { title: "Copied", kind: "number", cell: (it) => `${bytes(it.copied_bytes)} of ${bytes(it.bytes)}` },
    ]),
    pager(total),
  );
}
