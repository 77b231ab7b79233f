// Replay and skip: the two ways to move a Trigger's cursor.

import { pathOf } from "../api.js";
import { button, h } from "../dom.js";
import { counted } from "../format.js";
import { json } from "../http.js";
import { sleep } from "../poll.js";
import { messageOf } from "../problems.js";
import { confirmAction, showProgress } from "./confirm.js";

/** @typedef {{ id: number, since?: string, until: string, atMost: number }} Plan */
/** @typedef {{ id: number, action: string | null, state: string, remaining: number, skipped: number }} Move */

const MOVE_POLL_MS = 500;
const REPLAY = {
  action: "replay",
  verb: "Replay",
  past: "sent again",
  title: "Replay events",
  consequence: "Stored events that pass today's filter are sent again, to this Trigger alone.",
  isDestructive: false,
};
const SKIP = {
  action: "skip",
  verb: "Skip",
  past: "skipped",
  title: "Skip the backlog",
  consequence:
    "Waiting events are not delivered to this Trigger. A replay can fetch them while the Broker retains them.",
  isDestructive: true,
};

/** @param {import("../api.js").Name} trigger @param {HTMLElement} progress @param {AbortSignal} signal */
export function cursorActions(trigger, progress, signal) {
  const moves = pathOf("triggers", trigger, "moves");
  let followed = 0;

  /** @param {typeof REPLAY} kind */
  function offer(kind) {
    const path = pathOf("triggers", trigger, kind.action);
    const since = h("input", { value: "1h", required: true, "data-test": "since" });
    const until = h("input", { placeholder: "now" });
    const fields = [
      h("label", {}, "Until (optional: an age such as 2h, or an RFC 3339 time)", until),
    ];
    if (kind === REPLAY) fields.unshift(h("label", {}, "Since (an age or a time)", since));
    /** @param {AbortSignal} counting */
    const estimate = async (counting) => {
      const range = {
        since: kind === REPLAY ? since.value.trim() : undefined,
        until: until.value.trim() || undefined,
      };
      /** @type {Plan} */
      const plan = await json(path, {
        method: "POST",
        signal: counting,
        body: { ...range, dryRun: true },
      });
      if (plan.atMost === 0) return { text: `No event would be ${kind.past}.` };
      return {
        text: `Up to ${counted(plan.atMost, "event")} will be ${kind.past}.`,
        start: async () => {
          // Ages would have moved on since the dry run.
          const body = { since: plan.since, until: plan.until };
          /** @type {Plan} */
          const { id, atMost } = await json(path, { method: "POST", signal, body });
          follow(id, kind.verb, atMost);
        },
      };
    };
    confirmAction({ ...kind, fields, estimate }, signal);
  }

  /** @param {number} id @param {string} verb @param {number} total */
  async function follow(id, verb, total) {
    followed = id;
    showProgress(progress, `${verb} accepted`, null);
    while (!signal.aborted) {
      await sleep(MOVE_POLL_MS);
      /** @type {Move | Error} */
      const move = await json(moves, { signal, query: { id } }).catch((error) => error);
      if (followed !== id) return;
      if (move instanceof Error) {
        showProgress(
          progress,
          `${verb} accepted, but its progress is unknown: ${messageOf(move)}`,
          null,
        );
      } else if (move.state === "Done") {
        const skipped = move.action === "skip" ? ` ${counted(move.skipped, "event")} skipped.` : "";
        return showProgress(progress, `${verb} finished.${skipped}`, "good");
      } else if (move.state !== "Pending") {
        const held = move.state === "Held" ? ", held until the Trigger delivers again" : "";
        const share = total > 0 ? Math.max(0, 1 - move.remaining / total) : null;
        showProgress(
          progress,
          `${verb}: up to ${counted(move.remaining, "event")} to go${held}`,
          share,
        );
      }
    }
  }

  // Somebody else may have started one, or this page may have been reloaded.
  json(moves, { signal }).then(
    (/** @type {Move} */ latest) => {
      if (latest.state === "Done" || followed) return;
      follow(latest.id, (latest.action === "skip" ? SKIP : REPLAY).verb, latest.remaining);
    },
    // Most Triggers have never been moved, and the page's own refresh reports an outage.
    () => {},
  );

  return [SKIP, REPLAY].map((kind) =>
    button(`${kind.verb}…`, { "data-test": kind.action }, () => offer(kind)),
  );
}
