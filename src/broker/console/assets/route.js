// The place in the console, which is all in the address after `#`, so that any view can be linked to.

import { queryString } from "./api.js";

/** @typedef {{ parts: string[], query: URLSearchParams }} Route */

/** @returns {Route} */
export function current() {
  const [path, ...rest] = location.hash.replace(/^#\/?/, "").split("?");
  return { parts: path.split("/").filter(Boolean), query: new URLSearchParams(rest.join("?")) };
}

/** @param {string[]} parts Topic names need no escaping. @param {import("./api.js").Query} [query] */
export const link = (parts, query = {}) => `#/${parts.join("/")}${queryString(query)}`;

/** The present place with some of its query changed. @param {import("./api.js").Query} changes */
export function here(changes) {
  const { parts, query } = current();
  return link(parts, { ...Object.fromEntries(query), ...changes });
}

/** Goes there without a new entry in the history. @param {import("./api.js").Query} changes */
export function adjust(changes) {
  location.replace(here(changes));
}

/** A whole number of 0 or more from the query, or null. @param {string} name */
export function numberIn(name) {
  const text = current().query.get(name) ?? "";
  return /^\d{1,15}$/.test(text) ? Number(text) : null;
}
