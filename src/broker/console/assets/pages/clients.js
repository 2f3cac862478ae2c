// Who loads this broker most, and where the time of its slow requests went.

import { get } from "../api.js";
import { h } from "../dom.js";
import { UNKNOWN, byteRate, latency, rate, time } from "../format.js";
import { card, clipped, empty, faint, table, topicLink } from "../widgets.js";

const ROWS = 20;
const STAGES = /** @type {const} */ ([
  ["queue_ms", "Queue"],
  ["handler_ms", "Handler"],
  ["other_shard_ms", "Other shard"],
  ["disk_ms", "Disk"],
  ["replication_ms", "Replication"],
  ["send_ms", "Send"],
]);

/** @returns {Promise<import("../live.js").View>} */
export async function clientsPage() {
  /** @type {[ClientRates[], SlowRequest[]]} */
  const [clients, slow] = await Promise.all([get("clients", { limit: ROWS }), get("slow-requests", { limit: ROWS })]);
  return { draw: ({ broker }) => [heaviest(broker, clients), slowest(slow)] };
}

/** @param {number} broker @param {ClientRates[]} clients */
function heaviest(broker, clients) {
  return card(
    `Heaviest clients of broker ${broker}`,
    faint("Over the last 10 to 20 seconds"),
    clients.length === 0
      ? empty("clients", "No clients", "None has sent a request lately.")
      : table(clients, (it) => JSON.stringify([it.client_id, it.principal, it.host]), [
          { title: "Client id", kind: "name", cell: (it) => clipped(it.client_id) },
          { title: "Principal", cell: (it) => clipped(it.principal) },
          { title: "Host", cell: (it) => h("code", {}, it.host) },
          { title: "Requests", kind: "number", cell: (it) => rate(it.requests_per_second) },
          { title: "In", kind: "number", cell: (it) => byteRate(it.received_bytes_per_second) },
          { title: "Out", kind: "number", cell: (it) => byteRate(it.sent_bytes_per_second) },
          { title: "Mean latency", kind: "number", cell: (it) => latency(it.mean_latency_ms) },
        ]),
  );
}

/** @param {SlowRequest} request */
function stages(request) {
  const parts = STAGES.map(([key, name], index) =>
    h(`i.stage-${index}`, { title: `${name}: ${latency(request[key])}`, style: `flex: ${request[key]}` }),
  );
  const [key, name] = STAGES.reduce((longest, it) => (request[it[0]] > request[longest[0]] ? it : longest));
  return h("span.meter", {}, h("span.bar.stages", {}, parts), `${name} ${latency(request[key])}`);
}

/** @param {SlowRequest[]} slow */
function slowest(slow) {
  const legend = h(
    "ul.legend",
    {},
    STAGES.map(([, name], index) => h(`li.stage-${index}`, {}, name)),
  );
  return card(
    "Slow requests",
    slow.length > 0 && legend,
    slow.length === 0
      ? empty("check", "No slow requests", "Those that take longer than request.slow.ms appear here.")
      : table(slow, (it) => slow.indexOf(it), [
          { title: "Time", cell: (it) => faint(time(it.time_ms).slice(0, -4)) },
          { title: "Request", cell: (it) => it.api },
          { title: "Client id", cell: (it) => clipped(it.client_id) },
          { title: "Partition", cell: (it) => (it.topic ? [topicLink(it.topic), faint(`-${it.partition}`)] : UNKNOWN) },
          { title: "Took", kind: "number", cell: (it) => latency(it.total_ms) },
          { title: "Longest stage", cell: stages },
        ]),
  );
}
