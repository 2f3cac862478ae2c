// Numbers, sizes and times as people read them. What is not known is a dash.

export const UNKNOWN = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, useGrouping: false });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null | undefined} value */
export const count = (value) => (value == null ? UNKNOWN : whole.format(value));

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export const rate = (value) => `${compact.format(Math.round(value * 10) / 10)}/s`;

/** @param {number | null | undefined} value */
export function bytes(value) {
  if (value == null) return UNKNOWN;
  const units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
  const power = units.findIndex((_, index) => value < 999.5 * 1000 ** index);
  return `${power ? threeDigits.format(value / 1000 ** power) : Math.round(value)} ${units[power]}`;
}

/** @param {number} value */
export const byteRate = (value) => `${bytes(value)}/s`;

/** @param {number} share */
export const percent = (share) =>
  `${share > 0 && share < 0.0995 ? (share * 100).toFixed(1) : Math.round(share * 100)}%`;

/** @param {number} ms */
export function latency(ms) {
  if (ms >= 1000) return `${threeDigits.format(ms / 1000)} s`;
  return ms >= 1 || ms === 0 ? `${threeDigits.format(ms)} ms` : `${Math.round(ms * 1000)} µs`;
}

/** @param {number} ms */
export function span(ms) {
  /** @type {[string, number][]} */
  const units = [
    ["year", 31_536e6],
    ["day", 864e5],
    ["hour", 36e5],
    ["minute", 6e4],
    ["second", 1e3],
  ];
  const [unit, size] = units.find(([, size]) => ms >= size) ?? ["millisecond", 1];
  return `${threeDigits.format(ms / size)} ${unit}${ms === size ? "" : "s"}`;
}

/** In the browser's time zone. Producers may stamp a record with any number. @param {number} ms */
export function time(ms) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  if (ms < 0 || Number.isNaN(local.getTime())) return ms < 0 ? UNKNOWN : String(ms);
  return local.toISOString().replace("T", " ").slice(0, -1);
}

/** @param {number} ms */
export const clock = (ms) => time(ms).slice(11, 19);

/** `0–3, 7` for 0, 1, 2, 3 and 7. @param {number[]} sorted */
export function ranges(sorted) {
  /** @type {number[][]} */
  const runs = [];
  for (const number of sorted) {
    const last = runs.at(-1);
    if (last?.at(-1) === number - 1) last[1] = number;
    else runs.push([number]);
  }
  return runs.map((run) => run.join("–")).join(", ");
}

/** The broker's messages are fragments, and some begin with a name that must keep its case. @param {string} text */
export const sentence = (text) =>
  text.replace(
    /^(the|there|th[ie]se?|that|a|it|broker|groups?|gave|lost|cannot) /,
    (word) => word[0].toUpperCase() + word.slice(1),
  ) + (text.endsWith(".") ? "" : ".");
