// The form that the tail and the filter trial share: a Broker and a filter.

import { nameOf, overview, parseName } from "../api.js";
import { h } from "../dom.js";
import { facts } from "../event.js";
import { counted } from "../format.js";
import { reporting } from "../problems.js";

/** @import { Name, Stored } from "../api.js" */

/** @type {Record<string, { label: string, example: string }>} */
const DIALECTS = {
  cesql: { label: "CESQL", example: "type LIKE 'order.%'" },
  cel: { label: "CEL", example: "data.total > 1000" },
  json: { label: "JSON or YAML", example: '[{"prefix": {"type": "order."}}]' },
};
const MAX_SUGGESTIONS = 50;

/**
 * @param {object} options
 * @param {string} options.page Where the form keeps its state in the URL.
 * @param {Name | undefined} options.broker If there is one, the form is submitted at once.
 * @param {URLSearchParams} options.query
 * @param {HTMLButtonElement} options.submit
 * @param {AbortSignal} options.signal
 * @param {(broker: Name, filters: string, signal: AbortSignal) => Promise<void>} run Aborted by the next run.
 */
export function queryForm({ page, broker, query, submit, signal }, run) {
  const suggestions = h("datalist", { id: "brokers" });
  const brokerInput = h("input", {
    list: "brokers",
    placeholder: "namespace/name",
    autocomplete: "off",
    value: broker && nameOf(broker),
    "data-test": "broker-input",
  });
  const options = Object.entries(DIALECTS).map(([value, { label }]) =>
    h("option", { value, selected: value === query.get("dialect") }, label),
  );
  const dialect = h("select", { "data-test": "dialect" }, ...options);
  const text = query.get("filter") ?? "";
  const filter = h(
    "textarea",
    { rows: "2", spellcheck: "false", "data-test": "filter-input", "data-search": true },
    text,
  );
  const form = h(
    "form",
    { class: "card padded query" },
    h("label", {}, "Broker", brokerInput, suggestions),
    h("label", {}, "Dialect", dialect),
    h("label", {}, "Filter (Ctrl+Enter applies it)", filter),
    submit,
  );

  let current = new AbortController();
  const start = () => {
    current.abort();
    current = new AbortController();
    const own = AbortSignal.any([signal, current.signal]);
    reporting(form, own, async () => {
      const chosen = parseName(brokerInput.value);
      if (!chosen) throw new Error("Name a Broker as namespace/name, such as shop/orders.");
      const expression = filter.value.trim();
      const state = new URLSearchParams(
        expression ? { dialect: dialect.value, filter: expression } : {},
      );
      history.replaceState(null, "", `#/${page}/${nameOf(chosen)}${expression && "?"}${state}`);
      const isWhole = !expression || dialect.value === "json";
      await run(
        chosen,
        isWhole ? expression : JSON.stringify([{ [dialect.value]: expression }]),
        own,
      );
    });
  };
  const showExample = () => {
    filter.placeholder = DIALECTS[dialect.value].example;
  };
  let asked = 0;
  const suggest = () =>
    reporting(suggestions, signal, async () => {
      const turn = ++asked;
      const { brokers } = await overview({
        signal,
        query: { q: brokerInput.value, limit: 1, brokerLimit: MAX_SUGGESTIONS },
      });
      if (turn === asked)
        suggestions.replaceChildren(
          ...brokers.items.map((it) => h("option", { value: nameOf(it) })),
        );
    });

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    start();
  });
  filter.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) start();
  });
  dialect.addEventListener("change", showExample);
  brokerInput.addEventListener("focus", suggest);
  let typing = 0;
  brokerInput.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(suggest, 200);
  });
  showExample();
  if (broker) start();
  else {
    suggest().then(() => {
      if (document.activeElement === brokerInput) return;
      brokerInput.value ||= suggestions.options[0]?.value ?? "";
    });
  }
  return form;
}

/** Where an event is stored. @param {Stored} stored @param {string | null} [verdict] */
export function placeOf({ partition, offset, time, dataOmitted, redriven }, verdict) {
  return facts([
    ["Verdict", verdict],
    ["Stored", `${time}, partition ${partition}, offset ${offset}`],
    ["Redriven", redriven && "A copy of a dead letter, for one Trigger alone"],
    ["Data", dataOmitted ? `${counted(dataOmitted, "byte")}, too large to show` : null],
  ]);
}
