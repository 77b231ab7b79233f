// A Broker, drawn with a track to each of its Triggers.

import { nameOf } from "../api.js";
import { h, keyedList, setAttributes, setText, svg } from "../dom.js";
import { count, counted, duration, rate } from "../format.js";
import { stateBadge, toneOf } from "../state.js";

/** @import { Broker, Name, Trigger } from "../api.js" */
/** @typedef {{ key: string, name: Name, broker: Broker | undefined, triggers: Trigger[] }} Group */

/** @type {{ label: string, of: (it: Trigger) => number | null, format: (value: number) => string, style: string }[]} */
const FIGURES = [
  { label: "Delivered", of: (it) => it.deliveredPerSecond, format: rate, style: "wide" },
  { label: "Failed", of: (it) => it.failedPerSecond, format: rate, style: "wide alarming" },
  { label: "Backlog", of: (it) => it.backlog, format: count, style: "" },
  { label: "Oldest", of: (it) => it.oldestAgeSeconds, format: duration, style: "wide" },
  { label: "Dead letters", of: (it) => it.deadLetters, format: count, style: "wide alarming" },
];

export function columnHeads() {
  const heads = FIGURES.map(({ label, style }) => h("span", { class: style }, label));
  return h(
    "div",
    { class: "columns", "aria-hidden": "true", hidden: true },
    h("span", {}, "Trigger"),
    h("span", {}, "State"),
    ...heads,
  );
}

/** @param {Group} first */
export function brokerCard(first) {
  const name = nameOf(first.name);
  const traffic = h("span", { class: "muted" });
  const trouble = h("span", { class: "bad" });
  const station = h(
    "div",
    { class: "station" },
    h(
      "h2",
      { class: "clip", title: name },
      h("span", { class: "muted" }, `${first.name.namespace}/`),
      first.name.name,
    ),
    h(
      "div",
      { class: "bar" },
      traffic,
      h("a", { href: `#/tail/${name}`, "aria-label": `Tail ${name}` }, "Tail"),
      trouble,
    ),
  );
  const rows = h("div");
  const showTriggers = keyedList(rows, nameOf, triggerRow);
  const none = h("p", { class: "no-triggers" }, "No Trigger takes this Broker's events.");
  return {
    element: h(
      "section",
      { class: "card broker", "data-test": "broker", "aria-label": `Broker ${name}` },
      station,
      h("div", {}, rows, none),
    ),
    /** @param {Group} group */
    update({ broker, triggers }) {
      const accepted = broker?.acceptedPerSecond;
      const figures = [
        typeof accepted === "number" && `${rate(accepted)} in`,
        broker && counted(broker.triggers, "Trigger"),
      ];
      setText(traffic, figures.filter(Boolean).join(" · "));
      trouble.hidden = !broker || broker.state === "Flowing";
      setText(trouble, broker?.state ?? "");
      trouble.title = broker?.message ?? "";
      none.hidden = triggers.length > 0;
      showTriggers(triggers);
    },
  };
}

/** @param {Trigger} first */
function triggerRow(first) {
  const name = nameOf(first);
  const remark = h("small", { class: "clip" });
  const badge = stateBadge();
  const figures = FIGURES.map((figure) => {
    const value = h("data");
    // The label is for screen readers, to which a row is one link.
    return {
      ...figure,
      value,
      cell: h("div", { class: `figure ${figure.style}` }, h("span", {}, figure.label), value),
    };
  });
  const title = h("strong", {}, first.namespace === first.brokerNamespace ? first.name : name);
  const element = h(
    "a",
    {
      class: "trigger",
      href: `#/triggers/${name}`,
      "data-test": "trigger",
      "data-name": name,
      "data-row": true,
    },
    track(),
    h("div", { class: "clip" }, title, remark),
    badge.element,
    ...figures.map(({ cell }) => cell),
  );
  /** @param {Trigger} trigger */
  const update = (trigger) => {
    setAttributes(element, {
      "data-state": trigger.state,
      "data-tone": toneOf(trigger),
      "data-moving": trigger.deliveredPerSecond > 0,
    });
    const error = trigger.lastError?.message.replace(`${trigger.subscriber}: `, "");
    const cause = trigger.health !== "ok" && [trigger.message, error].filter(Boolean).join(" · ");
    remark.title = cause || trigger.subscriber || "";
    setText(remark, remark.title);
    badge.update(trigger);
    for (const { of, format, value, cell } of figures) {
      const figure = of(trigger);
      setText(value, typeof figure === "number" ? format(figure) : "–");
      setAttributes(cell, { "data-zero": !figure });
    }
  };
  return { element, update };
}

/** The style sheet shows the pieces that suit the row's place in its list. */
function track() {
  return svg(
    "svg",
    { class: "track", "aria-hidden": "true" },
    svg("path", { class: "line first onward", d: "M2 26C16 26 22 34 22 52" }),
    svg("path", { class: "line later onward", d: "M22 0V52" }),
    svg("path", { class: "spur first", d: "M0 26H54" }),
    svg("path", { class: "spur later", d: "M22 0C22 18 30 26 44 26H54" }),
    svg("circle", { cx: "56", cy: "26", r: "4" }),
  );
}
