// A Trigger's dead letters, with redrive and purge.

import { pathOf } from "../api.js";
import { button, h, keyedList, setText } from "../dom.js";
import { eventRow, facts } from "../event.js";
import { clock, count, counted } from "../format.js";
import { json, Refusal } from "../http.js";
import { poll, sleep } from "../poll.js";
import { messageOf } from "../problems.js";
import { confirmAction, showProgress } from "./confirm.js";

/** @import { Letter, Name } from "../api.js" */
/** @typedef {{ id: string, state: string, total: number, examined: number, done: number, left: number, error: string | null }} Job */

const PAGE_SIZE = 20;
const JOB_POLL_MS = 500;
const REDRIVE = {
  verb: "Redrive",
  past: "redriven",
  method: "POST",
  suffix: "/redrive",
  consequence:
    "They go to this Trigger alone, with its usual retries. One that fails again becomes a dead letter again.",
  isDestructive: false,
};
const PURGE = {
  verb: "Purge",
  past: "purged",
  method: "DELETE",
  suffix: "",
  consequence: "They can no longer be listed or redriven. This cannot be undone.",
  isDestructive: true,
};

/** @param {Name} trigger @param {HTMLElement} progress @param {AbortSignal} signal */
export function deadLetters(trigger, progress, signal) {
  const path = pathOf("triggers", trigger, "deadletters");
  /** Where each page up to the present one starts, except for the first. @type {number[]} */
  const trail = [];
  /** @type {number | null} */
  let following = null;
  const total = h("span", { class: "badge", "data-test": "letter-count" }, "–");
  const rows = h("div");
  const showLetters = keyedList(rows, (letter) => String(letter.offset), letterRow);
  const empty = h("p", { class: "empty", "data-test": "letters-empty", hidden: true });
  const redrive = button(
    "Redrive…",
    { class: "primary", "data-test": "redrive", disabled: true },
    () => offer(REDRIVE),
  );
  const purge = button("Purge…", { "data-test": "purge", disabled: true }, () => offer(PURGE));
  const newer = button("Newer", {}, () => {
    trail.pop();
    refresh();
  });
  const older = button("Older", {}, () => {
    if (following !== null && following !== trail.at(-1)) trail.push(following);
    refresh();
  });
  const pager = h(
    "footer",
    { class: "bar", hidden: true },
    h("span", { class: "muted grow" }, "Newest first"),
    newer,
    older,
  );

  const refresh = poll(signal, async (signal) => {
    const query = { limit: PAGE_SIZE, order: "newest", continue: trail.at(-1) };
    /** @type {{ items: Letter[], total: number, continue: number | null }} */
    let page;
    try {
      page = await json(path, { signal, query });
    } catch (error) {
      // Many may see a Trigger but not its events; for them the rest of the page is in order.
      if (!(error instanceof Refusal && error.status === 403)) throw error;
      empty.hidden = false;
      return setText(empty, error.message);
    }
    following = page.continue ?? null;
    setText(total, count(page.total));
    // New letters would push out the one that is being read.
    const isReading = rows.querySelector("[open]") && rows.contains(document.activeElement);
    if (!isReading || page.total === 0) showLetters(page.items);
    setText(empty, trail.length > 0 ? "No older dead letters." : "No dead letters.");
    empty.hidden = page.items.length > 0;
    redrive.disabled = purge.disabled = page.total === 0;
    newer.disabled = trail.length === 0;
    older.disabled = following === null;
    pager.hidden = newer.disabled && older.disabled;
  });

  /** @param {typeof REDRIVE} action @param {number} [offset] Of the only letter to touch. */
  function offer(action, offset) {
    const { verb, past, method, suffix } = action;
    const filter = h("input", { placeholder: "type = 'order.placed'", spellcheck: "false" });
    const fields =
      offset === undefined
        ? [h("label", {}, "Only events that pass this CESQL filter (optional)", filter)]
        : [];
    /** @param {AbortSignal} counting */
    const estimate = async (counting) => {
      const query = {
        offset,
        filter: filter.value.trim() && JSON.stringify({ cesql: filter.value }),
      };
      /** @type {{ matched: number, complete: boolean, before: number }} */
      const { matched, complete, before } = await json(path + suffix, {
        method,
        signal: counting,
        query: { ...query, dryRun: true },
      });
      if (matched === 0 && complete) return { text: `No dead letter would be ${past}.` };
      return {
        text: `${complete ? "" : "At least "}${counted(matched, "dead letter")} will be ${past}.`,
        start: async () => {
          const job = await json(path + suffix, { method, signal, query: { ...query, before } });
          follow(job, past).catch((error) =>
            showProgress(progress, `Progress is unknown: ${messageOf(error)}`, "bad"),
          );
        },
      };
    };
    confirmAction(
      {
        ...action,
        title: `${verb} ${offset === undefined ? "dead letters" : "this dead letter"}`,
        fields,
        estimate,
      },
      signal,
    );
  }

  /** @param {Job} started @param {string} past */
  async function follow(started, past) {
    let job = started;
    while (job.state === "running") {
      showProgress(
        progress,
        `${counted(job.done, "dead letter")} ${past} so far`,
        job.total ? job.examined / job.total : null,
      );
      await sleep(JOB_POLL_MS);
      job = await json(`${path}/jobs/${encodeURIComponent(job.id)}`, { signal });
    }
    const notes = [
      `${counted(job.done, "dead letter")} ${past}.`,
      job.left > 0 && `${count(job.left)} could not be.`,
      job.state !== "done" &&
        `The work stopped early (${job.error ?? job.state}); run it again for the rest.`,
    ];
    showProgress(progress, notes.filter(Boolean).join(" "), job.state === "done" ? "good" : "bad");
    trail.length = 0;
    for (const row of rows.querySelectorAll("details")) row.open = false;
    refresh();
  }

  /** @param {Letter} letter */
  function letterRow(letter) {
    const preface = () =>
      facts([
        ["Reason", letter.reason],
        ["Answer", letter.answer && h("code", {}, letter.answer)],
        ["Given up", `${letter.time}, after ${counted(letter.attempts, "attempt")}`],
        ["Destination", letter.destination],
        [
          "This one",
          h(
            "div",
            { class: "bar" },
            ...[REDRIVE, PURGE].map((it) =>
              button(`${it.verb}…`, {}, () => offer(it, letter.offset)),
            ),
          ),
        ],
      ]);
    return {
      element: eventRow(letter.event, {
        lead: clock(letter.time),
        attributes: { "data-test": "letter" },
        remark:
          letter.status && letter.answer ? `${letter.status}: ${letter.answer}` : letter.reason,
        preface,
      }),
    };
  }

  const header = h(
    "header",
    { class: "bar" },
    h("h2", {}, "Dead letters"),
    total,
    h("span", { class: "grow" }),
    purge,
    redrive,
  );
  return h("section", { class: "card" }, header, rows, empty, pager);
}
