import { reporting } from "./problems.js";

const INTERVAL_MS = 2000;

/**
 * Runs `load` now and at intervals while the tab is visible, one run at a time, until `signal` ends.
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<void>} load
 * @returns {() => void} Starts a run at once, in place of one that is under way.
 */
export function poll(signal, load) {
  let current = new AbortController();
  let timer = 0;
  const run = async () => {
    clearTimeout(timer);
    current.abort();
    current = new AbortController();
    const own = AbortSignal.any([signal, current.signal]);
    if (own.aborted) return;
    await reporting(load, own, () => load(own));
    if (!own.aborted && !document.hidden) timer = setTimeout(run, INTERVAL_MS);
  };
  document.addEventListener("visibilitychange", () => document.hidden || run(), { signal });
  run();
  return run;
}

/** @param {number} milliseconds */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
