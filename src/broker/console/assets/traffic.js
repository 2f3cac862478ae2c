// The broker's last few minutes, a sample a second. Only what is new is fetched.

import { get } from "./api.js";

const KEPT_MS = 300_000;

/** @type {Sample[]} */
let samples = [];

export async function loadTraffic() {
  /** @type {{ samples: Sample[] }} */
  const answer = await get("traffic", { after_ms: samples.at(-1)?.at_ms });
  const [first, last] = [answer.samples[0], answer.samples.at(-1)];
  if (last)
    samples = [...samples.filter((it) => it.at_ms < first.at_ms && it.at_ms > last.at_ms - KEPT_MS), ...answer.samples];
  return samples;
}
