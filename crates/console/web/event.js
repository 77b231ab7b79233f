import { h } from "./dom.js";
import { shorten } from "./format.js";

const MAX_PREVIEW = 200;
const MAX_SHOWN = 100_000;

/** @typedef {{ id?: string, type?: string, source?: string, data?: unknown, data_base64?: string }} CloudEvent */

/**
 * One line that opens to the whole event. The inside is built on first use.
 * @param {CloudEvent} event
 * @param {object} options
 * @param {Node | string} options.lead The first column.
 * @param {import("./dom.js").Attributes} options.attributes
 * @param {string} [options.remark] The last column, in place of the data.
 * @param {() => Node} [options.preface] Goes above the event.
 */
export function eventRow(event, { lead, attributes, remark, preface }) {
  const cell = (/** @type {unknown} */ value) => shorten(String(value ?? ""), MAX_PREVIEW);
  const summary = h(
    "summary",
    { "data-row": true },
    h("span", { class: "muted" }, lead),
    h("strong", { class: "clip" }, cell(event.type)),
    h("span", { class: "clip wide" }, cell(event.source)),
    h("code", { class: "clip wide muted" }, cell(event.id)),
    h("code", { class: "clip" }, cell(remark ?? preview(event))),
  );
  const element = h("details", { class: "event", ...attributes }, summary);
  const fill = () => {
    if (element.children.length > 1) return;
    const json = shorten(JSON.stringify(event, null, 2), MAX_SHOWN);
    element.append(h("div", {}, preface?.() ?? "", h("pre", { "data-test": "event-json" }, json)));
  };
  // The click comes before the row opens; `toggle` covers the other ways to open it.
  summary.addEventListener("click", fill);
  element.addEventListener("toggle", fill);
  return element;
}

/** @param {CloudEvent} event */
function preview({ data, data_base64 }) {
  if (data_base64 !== undefined) return `base64: ${data_base64.slice(0, MAX_PREVIEW)}`;
  return typeof data === "string" ? data : JSON.stringify(data);
}

/** @param {[string, Node | string | null | undefined | false][]} entries Empty ones are left out. */
export function facts(entries) {
  const rows = entries.flatMap(([name, value]) =>
    value ? [h("dt", {}, name), h("dd", {}, value)] : [],
  );
  return h("dl", { class: "facts" }, ...rows);
}
