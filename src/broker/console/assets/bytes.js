// A record's key, value or header as text, JSON or hex.

import { h } from "./dom.js";

/** @typedef {"text" | "json" | "hex"} Format */

const PREVIEW_CHARS = 200;
/** Longer JSON is indented but not coloured, as each token would be an element. */
const COLOURED_CHARS = 20_000;
const MAX_INDENT = 16;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;

/** @param {Field} field */
function bytesOf({ text, base64 }) {
  return text === undefined
    ? Uint8Array.from(atob(base64 ?? ""), (it) => it.charCodeAt(0))
    : new TextEncoder().encode(text);
}

/** @param {Field} field */
const textOf = (field) => field.text ?? new TextDecoder().decode(bytesOf(field));

/** Shows control characters, and those that would reorder the text. @param {string} text */
function visible(text) {
  /** @param {string} it */
  const escape = (it) => {
    const code = it.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
  };
  return text.replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, escape);
}

/** @param {Uint8Array} bytes */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const row = bytes.subarray(at, at + 16);
    const letters = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
    lines.push(`${at.toString(16).padStart(8, "0")}  ${hex(row).padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

/** @param {Field} field */
export function isJson({ text }) {
  try {
    JSON.parse(text ?? "");
    return true;
  } catch {
    return false;
  }
}

/** Works on the text, since parsing would round large numbers. @param {string} text @param {boolean} indented */
function json(text, indented) {
  const tokens = text.match(JSON_TOKEN) ?? [];
  let depth = 0;
  const gap = () => (indented ? `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}` : " ");
  const parts = tokens.map((token, index) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if ("{[,".includes(token) && token.length === 1) return token + gap();
    if (token === "}" || token === "]") return gap() + token;
    if (token === ":") return ": ";
    if (text.length > COLOURED_CHARS || /^[{[]/.test(token)) return visible(token);
    const kind = tokens[index + 1] === ":" ? "key" : token.startsWith('"') ? "string" : "literal";
    return h(`span.json-${kind}`, {}, visible(token));
  });
  return text.length > COLOURED_CHARS ? parts.join("") : parts;
}

/** One line of it. @param {Field | null | undefined} field @param {Format} format */
export function preview(field, format) {
  if (!field?.size) return h("span.faint", {}, field ? "(empty)" : "null");
  if (format === "hex") return hex(bytesOf(field).subarray(0, PREVIEW_CHARS / 3));
  const start = textOf(field).slice(0, PREVIEW_CHARS);
  return format === "json" && isJson(field) ? json(closed(start), false) : visible(start);
}

/** Ends a string that the cut has left open. @param {string} start */
function closed(start) {
  const bare = start.replace(/\\./g, "");
  return bare.split('"').length % 2 ? start : `${bare.endsWith("\\") ? start.slice(0, -1) : start}…"`;
}

/** All that was fetched of it. @param {Field} field @param {Format} format */
export function whole(field, format) {
  if (format === "hex") return hexDump(bytesOf(field));
  return format === "json" && isJson(field) ? json(textOf(field), true) : visible(textOf(field));
}
