// A line chart of the latest samples. Pointing at one chart, or the arrow keys, picks a moment in all of them.

import { h } from "./dom.js";
import { UNKNOWN, clock } from "./format.js";
import { redraw } from "./live.js";

/** @typedef {{ name: string, value: (sample: Sample) => number | null | undefined }} Series */

/** A longer silence than this breaks a line. */
const GAP_MS = 5000;
const GRID = [1, 0.5, 0];

/** @type {number | null} */
let pickedMs = null;

/** @param {number | null} ms */
function pick(ms) {
  if (ms === pickedMs) return;
  pickedMs = ms;
  redraw();
}

/** The least round number that is no less, and whose half is round too. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** The unbroken stretches of a series. @param {Sample[]} samples @param {Series} series */
function stretches(samples, { value }) {
  /** @type {[number, number][][]} */
  const all = [];
  let lastMs = -Infinity;
  for (const sample of samples) {
    const y = value(sample);
    if (y == null) continue;
    if (sample.at_ms - lastMs > GAP_MS) all.push([]);
    all[all.length - 1].push([sample.at_ms, y]);
    lastMs = sample.at_ms;
  }
  return all;
}

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {Sample[]} chart.samples
 * @param {number} chart.windowMs
 * @param {Series[]} chart.series
 * @param {(value: number) => string} chart.format
 * @param {number} chart.least The top of the scale when all is quiet.
 * @param {string} [chart.idle] What to say if there are no values.
 */
export function chart({ title, samples: all, windowMs: wantedMs, series, format, least, idle }) {
  const end = all.at(-1)?.at_ms ?? Date.now();
  const samples = all.filter((it) => it.at_ms >= end - wantedMs);
  // Samples are not exactly a second apart, and the line should begin at the axis.
  const windowMs = samples.length > 1 && samples[0].at_ms - (end - wantedMs) < 1500 ? end - samples[0].at_ms : wantedMs;
  const start = end - windowMs;
  const lines = series.map((it) => stretches(samples, it));
  const top = ceiling(Math.max(least, ...lines.flat(2).map(([, y]) => y)));
  /** @param {number} ms */
  const x = (ms) => (((ms - start) / windowMs) * 100).toFixed(2);
  /** @param {number} value */
  const y = (value) => (100 - (value / top) * 100).toFixed(2);

  const paths = lines.map((line, index) => {
    const curves = line.map((points) => `M${points.map(([ms, value]) => `${x(ms)} ${y(value)}`).join("L")}h0`);
    const areas = line.map((points, place) => `${curves[place]}V100H${x(points[0][0])}z`);
    return [
      h(`path.area.series-${index}`, { d: areas.join("") }),
      h(`path.line.series-${index}`, { d: curves.join("") }),
    ];
  });
  const picked = samples.find((it) => it.at_ms === pickedMs);
  const shown = picked ?? samples.at(-1);
  const legend = series.map(({ name, value }, index) => {
    const now = shown && value(shown);
    return h(`li.series-${index}`, {}, name, h("b", {}, now == null ? UNKNOWN : format(now)));
  });

  /** @param {PointerEvent & { currentTarget: Element }} event */
  const onpointermove = ({ currentTarget, clientX }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    pick(samples.find((it) => it.at_ms >= start + ((clientX - left) / width) * windowMs - 500)?.at_ms ?? null);
  };
  /** @param {KeyboardEvent} event */
  const onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step && shown) pick((samples[samples.indexOf(shown) + step] ?? shown).at_ms);
  };
  const leave = () => pick(null);
  const label = `${title} over time. The arrow keys pick a moment.`;
  const plot = h(
    "div.plot",
    { tabindex: 0, role: "img", "aria-label": label, onpointermove, onkeydown, onpointerleave: leave, onblur: leave },
    GRID.map((share) =>
      h("div.rule", { style: `bottom: ${share * 100}%` }, h("span", {}, share ? format(top * share) : "0")),
    ),
    h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, paths),
    picked && h("div.cursor", { style: `left: ${x(picked.at_ms)}%` }),
    lines.flat().length === 0 && h("p.idle", {}, idle ?? "Waiting for the first sample"),
  );
  const times = [start, start + windowMs / 2, end].map((ms) => h("span", {}, clock(ms)));
  const caption = h(
    "figcaption",
    {},
    h("h3", {}, title, picked && h("span.faint", {}, ` at ${clock(picked.at_ms)}`)),
    h("ul.legend", {}, legend),
  );
  return h("figure.chart", { "aria-label": title }, caption, plot, h("div.times", { "aria-hidden": "true" }, times));
}
