// The dialog before work that sends or discards events: a dry run first, then the real thing.

import { button, h, setAttributes, setText } from "../dom.js";
import { messageOf } from "../problems.js";

/**
 * What a dry run found. `start` does exactly that work, and is absent if there is none.
 * @typedef {{ text: string, start?: () => Promise<void> }} Estimate
 */

/**
 * @param {object} action
 * @param {string} action.verb
 * @param {string} action.title
 * @param {string} action.consequence
 * @param {boolean} [action.isDestructive]
 * @param {HTMLElement[]} [action.fields] The dry run is repeated when one changes.
 * @param {(signal: AbortSignal) => Promise<Estimate>} action.estimate
 * @param {AbortSignal} signal
 */
export function confirmAction(
  { verb, title, consequence, isDestructive, fields = [], estimate },
  signal,
) {
  const text = h("p", { class: "note", "data-test": "estimate", role: "status" });
  const confirm = h(
    "button",
    { class: isDestructive ? "danger" : "primary", "data-test": "confirm" },
    verb,
  );
  // A second Enter must not be enough to discard events.
  const cancel = button("Cancel", { "data-test": "cancel", autofocus: isDestructive }, () =>
    dialog.close(),
  );
  const form = h(
    "form",
    {},
    h("h2", {}, title),
    h("p", { class: "muted" }, consequence),
    ...fields,
    text,
    h("footer", {}, cancel, confirm),
  );
  const dialog = h("dialog", { "data-test": "dialog", "aria-label": title }, form);
  /** @type {Estimate["start"]} */
  let start;
  let counting = new AbortController();
  let typing = 0;

  /** @param {Estimate} found @param {string} [tone] */
  const show = (found, tone) => {
    start = found.start;
    confirm.disabled = !start;
    setText(text, found.text);
    setAttributes(text, { "data-tone": tone });
  };
  /** @param {number} delay */
  const recount = (delay) => {
    counting.abort();
    counting = new AbortController();
    const own = counting.signal;
    show({ text: "Counting…" });
    clearTimeout(typing);
    typing = setTimeout(async () => {
      try {
        const found = await estimate(own);
        if (!own.aborted) show(found, found.start && (isDestructive ? "warn" : "held"));
      } catch (error) {
        if (!own.aborted) show({ text: messageOf(error) }, "bad");
      }
    }, delay);
  };

  form.addEventListener("input", () => recount(300));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const work = start;
    if (!work) return;
    show({ text: "Starting…" });
    work().then(
      () => dialog.close(),
      (error) => show({ text: messageOf(error) }, "bad"),
    );
  });
  dialog.addEventListener("close", () => {
    counting.abort();
    dialog.remove();
  });
  signal.addEventListener("abort", () => dialog.close());
  document.body.append(dialog);
  recount(0);
  dialog.showModal();
}

/**
 * @param {HTMLElement} line
 * @param {string} text
 * @param {"good" | "bad" | number | null} outcome While it runs: the share done, if that is known.
 */
export function showProgress(line, text, outcome) {
  const isOver = typeof outcome === "string";
  const isNew = line.querySelector("progress") === null;
  line.replaceChildren(
    text,
    isOver ? "" : h("progress", { value: outcome !== null && String(outcome) }),
  );
  setAttributes(line, { hidden: false, "data-tone": isOver ? outcome : "held" });
  if (isNew) line.scrollIntoView({ block: "nearest" });
}
