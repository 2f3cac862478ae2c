// The records that have been fetched of one topic, and fetching more.

import { asApiError, get } from "./api.js";
import { redraw } from "./live.js";
import { PAGE_ROWS } from "./widgets.js";

/** @typedef {LogRecord & { partition: number, failure?: string, isFetchedWhole?: boolean }} Row */

const KEPT_ROWS = 200;
const MAX_FIELD_BYTES = 1 << 20;
/** Tailing rests at least this long for each partition that it reads. */
const REST_MS = 100;

/** What has been read for one place in the address. */
export class Reading {
  /** @type {Row[]} The newest first. */
  rows = [];
  /** @type {Map<number, Excerpt>} The last of each partition. */
  excerpts = new Map();
  /** @type {Set<string>} */
  opened = new Set();
  hasBegun = false;

  /** @param {string} place @param {string} path */
  constructor(place, path) {
    this.place = place;
    this.path = path;
  }

  /** Returns how long the broker asks to be left alone. @param {number} partition @param {import("./api.js").Query} query */
  async read(partition, query) {
    /** @type {Excerpt} */
    const excerpt = await get(`${this.path}/records`, { partition, ...query });
    // Two loads may overlap.
    const seen = this.excerpts.get(partition)?.next_offset ?? 0;
    const fresh = excerpt.records.filter((it) => it.offset >= seen).map((it) => ({ ...it, partition }));
    if (excerpt.next_offset >= seen) this.excerpts.set(partition, excerpt);
    this.rows = [...fresh.reverse(), ...this.rows];
    if (this.excerpts.size > 1) this.rows.sort((one, other) => other.timestamp - one.timestamp);
    this.rows = this.rows.filter((row, index) => index < KEPT_ROWS || this.opened.has(keyOf(row)));
    return Math.max(REST_MS, excerpt.refresh_ms);
  }

  /** Reads the latest of what has not been read. @param {Partition[]} partitions */
  async catchUp(partitions) {
    const limit = Math.min(PAGE_ROWS, Math.ceil(KEPT_ROWS / partitions.length));
    let restMs = 0;
    for (const { partition, start_offset, end_offset } of partitions) {
      const seen = this.excerpts.get(partition)?.next_offset ?? start_offset ?? 0;
      if (end_offset === null || end_offset <= seen) continue;
      restMs += await this.read(partition, { offset: Math.max(seen, end_offset - limit), limit });
    }
    return restMs;
  }

  /** @param {Row} row */
  async readWhole(row) {
    const query = { partition: row.partition, offset: row.offset, limit: 1, max_bytes: MAX_FIELD_BYTES };
    try {
      const [record] = /** @type {Excerpt} */ (await get(`${this.path}/records`, query)).records;
      Object.assign(
        row,
        record?.offset === row.offset ? { ...record, isFetchedWhole: true } : { failure: "it has been deleted" },
      );
    } catch (error) {
      row.failure = asApiError(error).message;
    }
    redraw();
  }
}

/** @param {Row} row */
export const keyOf = (row) => `${row.partition}/${row.offset}`;
