// Calls to the broker that served the page.

const TOKEN_KEY = "shardlog.token";
const READ_TIMEOUT_MS = 35_000;

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const asApiError = (error) => (error instanceof ApiError ? error : new ApiError(-1, String(error)));

/** Kept for this tab alone. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** @param {Query} query Those without a value are left out. */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== false);
  const text = new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString();
  return text && `?${text}`;
}

/** @param {string} path @param {RequestInit} init @returns {Promise<any>} */
async function call(path, init) {
  const headers = new Headers(init.headers);
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  let response, text;
  try {
    response = await fetch(`api/${path}`, { ...init, headers });
    text = await response.text();
  } catch {
    throw new ApiError(0, "The broker does not answer. It may be stopped, or out of reach.");
  }
  const isJson = response.headers.get("Content-Type")?.includes("json");
  if (!isJson) throw new ApiError(response.status, `The answer was ${response.status} ${response.statusText}.`);
  const answer = JSON.parse(text);
  if (!response.ok) throw new ApiError(response.status, answer.error);
  return answer;
}

/** @param {string} path @param {Query} [query] */
export function get(path, query = {}) {
  return call(path + queryString(query), { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
}

/** @param {string} path @param {object} [body] */
export function post(path, body = {}) {
  return call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}
