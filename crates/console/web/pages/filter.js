import { pathOf } from "../api.js";
import { h, setText } from "../dom.js";
import { eventRow } from "../event.js";
import { json } from "../http.js";
import { placeOf, queryForm } from "./query.js";

/** @import { Name, Trial } from "../api.js" */

const EXAMINED = 100;

/** @param {Name | undefined} broker @param {URLSearchParams} query @param {AbortSignal} signal */
export function filterPage(broker, query, signal) {
  const summary = h("h2", { "data-test": "trial-summary", role: "status" }, "Recent events");
  const hint = () =>
    h(
      "p",
      { class: "empty" },
      "Choose a Broker and write a filter to see which events it would take.",
    );
  const rows = h("div", {}, hint());

  /** @param {Name} broker @param {string} filters @param {AbortSignal} signal */
  async function attempt(broker, filters, signal) {
    // The last filter's verdicts must not pass for this one's, should it be refused.
    setText(summary, "Recent events");
    rows.replaceChildren(hint());
    const body = { filters: filters || [], limit: EXAMINED };
    /** @type {Trial} */
    const trial = await json(pathOf("brokers", broker, "filtertrials"), {
      method: "POST",
      body,
      signal,
    });
    setText(summary, `${trial.matched} of ${trial.examined} recent events match`);
    rows.replaceChildren(...trial.items.map(row));
    if (trial.examined === 0)
      rows.append(h("p", { class: "empty" }, "This Broker holds no events."));
  }

  const submit = h("button", { class: "primary", "data-test": "try" }, "Try it");
  return [
    h(
      "div",
      { class: "bar" },
      h("h1", {}, "Try a filter"),
      h("span", { class: "muted" }, "On a Broker's newest events; nothing is delivered or changed"),
    ),
    queryForm({ page: "filter", broker, query, submit, signal }, attempt),
    h("section", { class: "card" }, h("header", { class: "bar" }, summary), rows),
  ];
}

/** @param {Trial["items"][number]} item */
function row(item) {
  const { matched, reason } = item;
  return eventRow(item.event, {
    lead: h(
      "span",
      { class: "badge", "data-tone": matched && "good" },
      matched ? "Match" : "No match",
    ),
    attributes: { "data-test": "event", "data-matched": String(matched) },
    remark: matched ? undefined : (reason ?? undefined),
    preface: () => placeOf(item, reason),
  });
}
