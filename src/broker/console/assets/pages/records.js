// Browsing and tailing a topic's records: one partition's from any place, or the latest of each.

import { get } from "../api.js";
import { isJson, preview, whole } from "../bytes.js";
import { submitted } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, count, plural, sentence, time } from "../format.js";
import { redraw } from "../live.js";
import { Reading, keyOf } from "../reading.js";
import { adjust, current, numberIn } from "../route.js";
import { PAGE_ROWS, badge, empty, faint, icon, segments, stepButton } from "../widgets.js";

/** @typedef {import("../bytes.js").Format} Format */
/** @typedef {import("../reading.js").Row} Row */

/** Each partition takes a request, so a topic with more is browsed one partition at a time. */
const MERGED_PARTITIONS = 64;
const TAIL_MS = 1000;

let latest = new Reading("", "");
addEventListener("hashchange", () => {
  if (current().parts[2] !== "records") latest = new Reading("", "");
});

/** @param {string} path Of the topic in the API. @returns {Promise<import("../live.js").View>} */
export async function recordsPage(path) {
  const [chosen, offset, timestamp] = ["partition", "offset", "timestamp"].map(numberIn);
  const isTailing = current().query.has("tail");
  /** @type {Paged<"partitions", Partition>} */
  const {
    partitions,
    total,
    problems = [],
  } = await get(`${path}/partitions`, chosen === null ? { limit: MERGED_PARTITIONS } : { skip: chosen, limit: 1 });
  const only = chosen ?? (total === 1 || total > MERGED_PARTITIONS ? 0 : null);
  const place = JSON.stringify([path, only, offset, timestamp]);
  const reading = (latest = latest.place === place ? latest : new Reading(place, path));
  const watched = only === null ? partitions : partitions.slice(0, 1);

  const offline = watched.filter((it) => it.leader === null).length;
  if (offline > 0 && offline === watched.length) {
    const none = () => empty("alert", "Offline", "Records cannot be read from a partition that has no leader.");
    return { draw: () => h("section.card", {}, tools(total, only, isTailing), none()) };
  }

  let restMs = 0;
  if (!reading.hasBegun && only !== null) restMs = await reading.read(only, { offset, timestamp });
  else if (!reading.hasBegun || isTailing) restMs = await reading.catchUp(watched);
  reading.hasBegun = true;

  return {
    refreshMs: isTailing ? Math.max(TAIL_MS, restMs) : 5000,
    problems: offline
      ? [...problems, `${plural(offline, "partition")} cannot be read, for lack of a leader`]
      : problems,
    draw: () =>
      h(
        "section.card",
        {},
        tools(total, only, isTailing),
        list(reading, isTailing),
        footer(reading, only, watched, isTailing),
      ),
  };
}

/** @returns {Format} */
function format() {
  const wanted = current().query.get("as");
  return wanted === "text" || wanted === "hex" ? wanted : "json";
}

/** @param {number} total @param {number | null} only @param {boolean} isTailing */
function tools(total, only, isTailing) {
  const anywhere = { offset: null, timestamp: null, ascending: null };
  /** @param {{ target: HTMLInputElement }} event */
  const onchange = ({ target }) => target.reportValidity() && adjust({ partition: target.value || null, ...anywhere });
  const options = () => Array.from({ length: total }, (_, it) => h("option", { value: it, selected: it === only }, it));
  const picker =
    total > MERGED_PARTITIONS
      ? h("input.short", { type: "number", min: 0, max: total - 1, value: only, onchange })
      : h("select", { onchange }, total > 1 && h("option", { value: "", selected: only === null }, "All"), options());

  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  const onsubmit = (event) => {
    const text = String(submitted(event).get("place")).trim();
    const isOffset = /^[\d,]+$/.test(text);
    const ms = /^\d{4}-\d\d-\d\d/.test(text)
      ? Date.parse(text.length === 10 ? `${text}T00:00` : text.replace(" ", "T"))
      : NaN;
    if (isOffset) return adjust({ ...anywhere, tail: null, ascending: true, offset: text.replaceAll(",", "") });
    if (ms >= 0) return adjust({ ...anywhere, tail: null, ascending: true, timestamp: ms });
    event.target.place.setCustomValidity("Give an offset, or a time such as 2025-03-01 14:30.");
    event.target.reportValidity();
  };
  const oninput = (/** @type {{ target: HTMLInputElement }} */ { target }) => target.setCustomValidity("");
  const place = {
    name: "place",
    "aria-label": "Offset or time",
    placeholder: "Offset, or YYYY-MM-DD hh:mm",
    autocomplete: "off",
    oninput,
  };
  return h(
    "header",
    {},
    h("label.inline", {}, "Partition", picker),
    only !== null && h("form.inline", { "data-key": "seek", onsubmit }, h("input.place", place), h("button", {}, "Go")),
    h(
      "div.aside",
      { "data-key": "aside" },
      segments("Show as", { json: "JSON", text: "Text", hex: "Hex" }, format(), (it) => adjust({ as: it })),
      h(
        "button",
        { "aria-pressed": String(isTailing), onclick: () => adjust({ tail: !isTailing, ...anywhere }) },
        "Tail",
      ),
    ),
  );
}

/** @param {Reading} reading @param {boolean} isTailing */
function list(reading, isTailing) {
  if (reading.rows.length === 0) {
    if (isTailing) return empty("topics", "Waiting for records", "They appear here as they are written.");
    const command = h("code.command", {}, `echo hello | shardlog produce ${current().parts[1]}`);
    const isPastEnd = [...reading.excerpts.values()].some((it) => it.start_offset < it.end_offset);
    return isPastEnd
      ? empty("search", "No records from there on")
      : empty("topics", "No records", "Choose Tail, and write one from a terminal:", command);
  }
  const rows = current().query.has("ascending") ? reading.rows.toReversed() : reading.rows;
  const heads = [
    ["Offset", "offset"],
    ["Partition", "partition number"],
    ["Time", "time"],
    ["Key", "key"],
    ["Value", ""],
    ["Size", "size number"],
  ];
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      heads.map(([title, kind]) => h("th", { scope: "col", class: kind }, title)),
    ),
  );
  return h(
    "div.scroll",
    { "data-key": "table" },
    h(
      "table.records",
      {},
      head,
      h(
        "tbody",
        {},
        rows.map((it) => rowsOf(reading, it)),
      ),
    ),
  );
}

/** @param {Reading} reading @param {Row} row */
function rowsOf(reading, row) {
  const key = keyOf(row);
  const cells = [h("td.number", {}, row.partition), h("td.faint", {}, time(row.timestamp))];
  if (row.marker || row.unread) {
    const what = row.unread
      ? [badge("warn", "Not shown"), " ", faint(sentence(row.unread))]
      : badge("plain", `Transaction ${row.marker === "commit" ? "committed" : "aborted"}`);
    return [
      h(
        "tr",
        { "data-key": key },
        h("td.plain-offset", {}, count(row.offset)),
        cells,
        h("td", { colspan: 3, title: row.unread }, what),
      ),
    ];
  }
  const isOpen = reading.opened.has(key);
  const onclick = () => {
    if (!getSelection()?.isCollapsed) return;
    if (!reading.opened.delete(key)) reading.opened.add(key);
    redraw();
  };
  const label = `Record ${row.offset} of partition ${row.partition}`;
  const summary = h(
    "tr.record",
    { "data-key": key, onclick },
    h(
      "td",
      {},
      h(
        "button.disclose",
        { "aria-expanded": String(isOpen), "aria-label": label },
        icon("chevron"),
        count(row.offset),
      ),
    ),
    cells,
    h("td", {}, h("code", {}, preview(row.key, format()))),
    h("td", {}, h("code", {}, preview(row.value, format()))),
    h("td.number", {}, bytes(row.value?.size)),
  );
  return [
    summary,
    isOpen && h("tr.detail", { "data-key": `${key}/detail` }, h("td", { colspan: 6 }, detail(reading, row))),
  ];
}

/** @param {string} name @param {Field | null | undefined} field */
function part(name, field) {
  const notes = field && [
    bytes(field.size),
    field.truncated && "only the start is shown",
    field.text === undefined && "not UTF-8",
    format() === "json" && name === "Value" && field.text && !field.truncated && !isJson(field) && "not JSON",
  ];
  const title = h("h3", {}, name, " ", faint(notes ? notes.filter(Boolean).join(", ") : "null"));
  return [title, !!field?.size && h("pre", { tabindex: 0, "aria-label": name }, whole(field, format()))];
}

/** @param {Reading} reading @param {Row} row */
function detail(reading, row) {
  const { key, value, headers = [], header_count = 0 } = row;
  const isCut = [key, value, ...headers.map((it) => it.value)].some((it) => it?.truncated);
  const shown = headers.map((it) => [
    h("dt", {}, preview(it.name, "text")),
    h("dd", {}, it.value?.size ? whole(it.value, format() === "hex" ? "hex" : "text") : preview(it.value, "text")),
  ]);
  return [
    part("Key", key),
    part("Value", value),
    header_count > 0 && [
      h(
        "h3",
        {},
        "Headers ",
        faint(header_count > headers.length ? `the first ${headers.length} of ${count(header_count)}` : header_count),
      ),
      h("dl.headers", {}, shown),
    ],
    row.transactional && h("p.faint", {}, "Written in a transaction. A later marker says whether it was committed."),
    row.failure && h("p.banner.bad", { role: "alert" }, sentence(row.failure)),
    isCut && !row.isFetchedWhole && h("button", { onclick: () => reading.readWhole(row) }, "Load up to 1 MiB of it"),
  ];
}

/** @param {Reading} reading @param {number | null} only @param {Partition[]} watched @param {boolean} isTailing */
function footer(reading, only, watched, isTailing) {
  const excerpt = only === null ? undefined : reading.excerpts.get(only);
  if (isTailing || !excerpt) {
    const note = isTailing
      ? "Tailing. When records come faster than they can be shown, some are passed over."
      : "The latest of each partition. Choose one to go further back.";
    return reading.rows.length > 0 && h("footer", { "data-key": "footer" }, faint(note));
  }
  const { start_offset: start, from_offset: from, next_offset: next } = excerpt;
  const end = Math.max(excerpt.end_offset, watched[0]?.end_offset ?? 0);
  /** @param {string} text @param {boolean} can @param {number} offset @param {{ ascending?: boolean }} [order] */
  const step = (text, can, offset, order) =>
    stepButton(text, can && (() => adjust({ offset: Math.max(offset, start), timestamp: null, ...order })));
  return (
    end > start &&
    h(
      "footer",
      { "data-key": "footer" },
      faint(`The partition has offsets ${count(start)} to ${count(end - 1)}`),
      step("Oldest", from > start, start, { ascending: true }),
      step("Older", from > start, from - (next < end ? Math.max(1, next - from) : PAGE_ROWS)),
      step("Newer", next < end, next),
      step("Newest", next < end, Math.max(next, end - PAGE_ROWS), { ascending: false }),
    )
  );
}
