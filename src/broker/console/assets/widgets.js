// The parts that pages are made of.

import { h } from "./dom.js";
import { UNKNOWN, count, percent } from "./format.js";
import { adjust, current, here, link, numberIn } from "./route.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */
/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} cell
 * @property {string} [kind] Its cells' class: `number`, `name` or `actions`.
 * @property {string} [sort] The value of `sort` in the address that orders by it; empty for the usual order.
 */

export const PAGE_ROWS = 50;
const SEARCH_DELAY_MS = 150;

const ICONS = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  shards: "M7 7h10v10H7zM10 3v4M14 3v4M10 17v4M14 17v4M3 10h4M3 14h4M17 10h4M17 14h4",
  topics: "M4 6h16M4 12h11M4 18h14",
  groups:
    "M9 11a3.5 3.5 0 1 0 0-7 3.5 3.5 0 0 0 0 7zM3 20a6 6 0 0 1 12 0M16 4.3a3.5 3.5 0 0 1 0 6.4M18 14.8a6 6 0 0 1 3 5.2",
  reassignments: "M4 8h15M15 4l4 4-4 4M20 16H5M9 12l-4 4 4 4",
  clients: "M4 5h16v11H4zM9 20h6M12 16v4",
  search: "M11 18a7 7 0 1 0 0-14 7 7 0 0 0 0 14zM16 16l4.5 4.5",
  check: "M12 21a9 9 0 1 0 0-18 9 9 0 0 0 0 18zM8 12.5l3 3 5-6",
  alert: "M12 4 2.5 20h19zM12 10v4.5M12 17.3v.2",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  chevron: "m9 6 6 6-6 6",
};

/** @param {keyof typeof ICONS} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/** @param {Child} text */
export const faint = (text) => h("span.faint", {}, text);

/** A client's own text, which may be of any length and direction. @param {string} text */
export const clipped = (text) =>
  text ? h("bdi.clipped", { title: text.slice(0, 1000) }, text.slice(0, 1000)) : faint("(empty)");

/** @param {string} name */
export const topicLink = (name) => h("a", { href: link(["topics", name]) }, clipped(name));

/** @param {string} title @param {Child} aside @param {...Child} body */
export function card(title, aside, ...body) {
  const head = h("header", {}, h("h2", {}, title), h("div.aside", {}, aside));
  return h("section.card", { "data-key": title, "aria-label": title }, head, ...body);
}

/** @param {{ label: string, value: Child, note?: Child, tone?: Tone | false }[]} all */
export function figures(all) {
  const one = all.map(({ label, value, note, tone }) =>
    h(`div.figure.${tone || "plain"}`, {}, h("dt", {}, label), h("dd.value", {}, value), h("dd.note", {}, note)),
  );
  return h("dl.figures", { "data-key": "figures" }, one);
}

/** @param {keyof typeof ICONS} symbol @param {string} title @param {...Child} advice */
export function empty(symbol, title, ...advice) {
  return h(
    "div.empty",
    { "data-key": title },
    icon(symbol),
    h("h3", {}, title),
    advice.map((it) => h("div", {}, it)),
  );
}

/** @param {number} share @param {string} label @param {Tone} [tone] @param {string} [text] */
export function meter(share, label, tone = "info", text = percent(share)) {
  const now = Math.max(0, Math.min(1, share));
  const props = { role: "progressbar", "aria-label": label, "aria-valuenow": Math.round(now * 100) };
  const bar = h(`span.bar.${tone}`, props, h("span", { style: `width: ${now * 100}%` }));
  return h("span.meter", {}, bar, h("span.share", {}, text));
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string | number} key
 * @param {Column<Row>[]} columns
 */
export function table(rows, key, columns) {
  const order = current().query.get("sort") ?? "";
  const heads = columns.map(({ title, kind, sort }) => {
    const direction = sort === order && (sort ? "descending" : "ascending");
    const label = sort === undefined ? title : h("a", { href: here({ sort: sort || null, skip: null }) }, title);
    return h("th", { scope: "col", class: kind, "aria-sort": direction }, label);
  });
  const body = rows.map((row) =>
    h(
      "tr",
      { "data-key": key(row) },
      columns.map(({ cell, kind }) => h("td", { class: kind }, cell(row))),
    ),
  );
  return h(
    "div.scroll",
    { "data-key": "table" },
    h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, body)),
  );
}

/** A button that keeps the focus when there is nothing left for it to do. @param {string} text @param {false | (() => void)} act */
export const stepButton = (text, act) =>
  h("button", { type: "button", "aria-disabled": !act && "true", onclick: act }, text);

/** @param {number} total @param {string} [name] Of the place in the address. @param {number} [rows] */
export function pager(total, name = "skip", rows = PAGE_ROWS) {
  const skip = numberIn(name) ?? 0;
  if (total <= rows && skip === 0) return null;
  const last = Math.max(0, Math.ceil(total / rows) - 1) * rows;
  /** @param {string} text @param {number} to @param {boolean} can */
  const step = (text, to, can) =>
    stepButton(text, can && (() => adjust({ [name]: Math.min(Math.max(to, 0), last) || null })));
  const shown = skip < total ? `${count(skip + 1)}–${count(Math.min(skip + rows, total))}` : "None";
  return h(
    "footer",
    { "data-key": "pager" },
    faint(`${shown} of ${count(total)}`),
    step("First", 0, skip > 0),
    step("Previous", skip - rows, skip > 0),
    step("Next", skip + rows, skip < last),
    step("Last", last, skip < last),
  );
}

let searchTimer = 0;

/** @param {string} label */
export function searchBox(label) {
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) => {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(
      () => target.isConnected && adjust({ search: target.value || null, skip: null }),
      SEARCH_DELAY_MS,
    );
  };
  const value = current().query.get("search");
  const input = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    spellcheck: "false",
    value,
    oninput,
  });
  return h("label.search", {}, icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

/** A button for a flag in the address. @param {string} name @param {string} text */
export function flagButton(name, text) {
  const isOn = current().query.has(name);
  return h("button", { "aria-pressed": String(isOn), onclick: () => adjust({ [name]: !isOn, skip: null }) }, text);
}

/** @template {string} T @param {string} label @param {Record<T, string>} choices @param {T} chosen @param {(choice: T) => void} choose */
export function segments(label, choices, chosen, choose) {
  const buttons = /** @type {T[]} */ (Object.keys(choices)).map((it) =>
    h("button", { type: "button", "aria-pressed": String(it === chosen), onclick: () => choose(it) }, choices[it]),
  );
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

/** @type {Record<Condition, [Tone, string]>} */
const CONDITIONS = {
  offline: ["bad", "Offline"],
  under_min_isr: ["bad", "Below min ISR"],
  under_replicated: ["warn", "Under-replicated"],
  healthy: ["good", "Healthy"],
};

/** @param {Troubles} troubles */
export function troubleBadges(troubles) {
  const found = /** @type {const} */ (["offline", "under_min_isr", "under_replicated"]).filter((it) => troubles[it]);
  const badges = found.map((it) =>
    badge(
      CONDITIONS[it][0],
      `${count(troubles[it])} ${CONDITIONS[it][1].replace(/./, (first) => first.toLowerCase())}`,
    ),
  );
  return badges.length ? badges : [badge(...CONDITIONS.healthy)];
}

/** @param {number[]} brokers @param {(broker: number) => [string, string] | false} [mark] A class, and what it means. */
export function brokerChips(brokers, mark = () => false) {
  const chips = brokers.map((id) => {
    const [kind, meaning] = mark(id) || [];
    return h("span", { class: `chip ${kind ?? ""}`, title: `Broker ${id}${meaning ? `: ${meaning}` : ""}` }, id);
  });
  return chips.length ? h("span.chips", {}, chips) : UNKNOWN;
}

/** @type {Column<Placement>[]} */
export const PLACEMENT_COLUMNS = [
  { title: "Status", cell: (it) => [badge(...CONDITIONS[it.condition]), it.reassigning && badge("info", "Moving")] },
  {
    title: "Leader",
    cell: (it) =>
      brokerChips(it.leader === null ? [] : [it.leader], () => ["leader", `leads in epoch ${it.leader_epoch}`]),
  },
  {
    title: "Replicas",
    cell: (it) => brokerChips(it.replicas, (id) => !it.isr.includes(id) && ["behind", "not in sync"]),
  },
  { title: "In sync", cell: (it) => brokerChips(it.isr) },
];
