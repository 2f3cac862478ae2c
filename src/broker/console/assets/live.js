// Keeps the page fresh: loads, draws, waits and loads again. Nothing is asked while the tab is hidden or paused.

import { asApiError, get } from "./api.js";

/**
 * @typedef {object} View What a page has loaded.
 * @property {(cluster: Cluster) => import("./dom.js").Child} draw
 * @property {number} [refreshMs]
 * @property {string[]} [problems]
 */

const REFRESH_MS = 2000;

export const state = {
  /** @type {Cluster | null} */
  cluster: null,
  /** @type {View | null} */
  view: null,
  /** @type {import("./api.js").ApiError | null} Why the last load failed. */
  error: null,
  paused: false,
};

let render = () => {};
/** @type {() => Promise<View>} */
let load;
let turn = 0;
let timer = 0;

/** @param {() => void} draw @param {() => Promise<View>} loadPage */
export function start(draw, loadPage) {
  [render, load] = [draw, loadPage];
  document.addEventListener("visibilitychange", () => document.hidden || state.paused || refresh());
  refresh();
}

/** Draws again what is loaded. */
export function redraw() {
  render();
}

/** Loads now, and disregards any load that is under way. */
export async function refresh() {
  const mine = ++turn;
  clearTimeout(timer);
  const [cluster, view] = await Promise.allSettled([get("cluster"), load()]);
  if (mine !== turn) return;
  if (cluster.status === "fulfilled") state.cluster = cluster.value;
  if (view.status === "fulfilled") state.view = view.value;
  const failure = [cluster, view].find((outcome) => outcome.status === "rejected");
  state.error = failure ? asApiError(failure.reason) : null;
  // Asking again changes nothing, until the user does something.
  const isFinal = [400, 401, 403].includes(state.error?.status ?? 0);
  const wait = state.error ? REFRESH_MS : (state.view?.refreshMs ?? REFRESH_MS);
  if (!isFinal) timer = setTimeout(() => document.hidden || state.paused || refresh(), wait);
  render();
}

export function togglePause() {
  state.paused = !state.paused;
  render();
  if (!state.paused) refresh();
}
