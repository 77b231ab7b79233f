// The banner. Each source clears only its own message, so a good refresh hides no failed action.

import { byId, setText } from "./dom.js";

const banner = byId("problem", HTMLElement);
/** @type {Map<unknown, string>} */
const problems = new Map();

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Runs `work`, and shows its failure until the same source succeeds or the page is left.
 * @param {unknown} source @param {AbortSignal} signal @param {() => Promise<void>} work
 */
export async function reporting(source, signal, work) {
  try {
    await work();
    problems.delete(source);
  } catch (error) {
    if (!signal.aborted) problems.set(source, messageOf(error));
  }
  show();
}

export function clearProblems() {
  problems.clear();
  show();
}

function show() {
  banner.hidden = problems.size === 0;
  setText(banner, [...new Set(problems.values())].join("\n"));
}
