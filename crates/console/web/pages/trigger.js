import { brokerOf, nameOf, pathOf, setPaused, whyNotReady } from "../api.js";
import { button, h, setAttributes, setText } from "../dom.js";
import { facts } from "../event.js";
import { clock, count, counted, duration, rate } from "../format.js";
import { json } from "../http.js";
import { poll } from "../poll.js";
import { reporting } from "../problems.js";
import { stateBadge, toneOf } from "../state.js";
import { tile } from "../tile.js";
import { cursorActions } from "./cursor.js";
import { deadLetters } from "./letters.js";

/** @import { Details, Failure, Name } from "../api.js" */

/** @param {Name} trigger @param {AbortSignal} signal */
export function triggerPage(trigger, signal) {
  let isPaused = false;
  const badge = stateBadge({ "data-test": "trigger-state" });
  const note = h("p", { class: "note", hidden: true });
  const tiles = {
    delivered: tile("Delivered", rate),
    failed: tile("Failed attempts", rate, "bad"),
    backlog: tile("Backlog", count),
    oldest: tile("Oldest waiting", duration),
    letters: tile("Dead letters", count, "warn"),
  };
  const settings = h("div", { class: "padded" });
  const errors = h("ol", { class: "errors", tabindex: "0", "aria-label": "Last errors" });
  const showSettings = whenChanged(settings, (/** @type {ReturnType<typeof settingsOf>} */ it) => [
    describe(it),
  ]);
  const showErrors = whenChanged(errors, errorRows);
  const pause = button("Pause", { "data-test": "pause", disabled: true }, () =>
    reporting(pause, signal, async () => {
      await setPaused(trigger, !isPaused, signal);
      refresh();
    }),
  );

  const refresh = poll(signal, async (signal) => {
    /** @type {Details} */
    const details = await json(pathOf("triggers", trigger, "details"), { signal });
    const cause = details.state === "NotReady" && (await whyNotReady(trigger, signal));
    if (signal.aborted) return;
    isPaused = details.paused;
    pause.disabled = false;
    setText(pause, isPaused ? "Resume" : "Pause");
    badge.update(details);
    const loss =
      details.missed > 0 &&
      `Retention removed ${counted(details.missed, "record")} before delivery.`;
    const message = [details.message, cause, loss].filter(Boolean).join(" · ");
    setText(note, message);
    setAttributes(note, { hidden: !message, "data-tone": toneOf(details) });
    tiles.delivered.update(details.deliveredPerSecond);
    tiles.failed.update(details.failedPerSecond);
    tiles.backlog.update(details.backlog);
    tiles.oldest.update(details.oldestAgeSeconds);
    tiles.letters.update(details.deadLetters);
    showSettings(settingsOf(details));
    showErrors(details.lastErrors);
  });

  const progress = h("p", {
    class: "note bar",
    "data-test": "progress",
    role: "status",
    hidden: true,
  });
  const title = h(
    "h1",
    { "data-test": "trigger-title" },
    h("span", { class: "muted" }, `${trigger.namespace}/`),
    trigger.name,
  );
  return [
    h(
      "div",
      { class: "bar" },
      title,
      badge.element,
      h("span", { class: "grow" }),
      pause,
      ...cursorActions(trigger, progress, signal),
    ),
    note,
    progress,
    h("div", { class: "tiles" }, ...Object.values(tiles).map((it) => it.element)),
    h(
      "div",
      { class: "halves" },
      card("Last errors", errors),
      card("Routing and delivery", settings),
    ),
    deadLetters(trigger, progress, signal),
  ];
}

/** @param {string} title @param {Node} content */
function card(title, content) {
  return h(
    "section",
    { class: "card" },
    h("header", { class: "bar" }, h("h2", {}, title)),
    content,
  );
}

/**
 * Draws again only for a new value, which spares the focus and any selected text.
 * @template T @param {HTMLElement} parent @param {(value: T) => Node[]} draw @returns {(value: T) => void}
 */
function whenChanged(parent, draw) {
  let drawn = "";
  return (value) => {
    const wanted = JSON.stringify(value);
    if (wanted !== drawn) parent.replaceChildren(...draw(value));
    drawn = wanted;
  };
}

/** @param {Failure[]} failures */
function errorRows(failures) {
  if (failures.length === 0) return [h("li", { class: "empty" }, "No attempt has failed lately.")];
  return failures.map(({ time, message }) =>
    h(
      "li",
      { class: "error", "data-test": "error" },
      h("time", { class: "muted", title: time }, clock(time)),
      h("code", {}, message),
    ),
  );
}

/** @param {Details} details */
function settingsOf(details) {
  const { subscriber, deadLetterSink, rule, delivery } = details;
  return { broker: nameOf(brokerOf(details)), subscriber, deadLetterSink, rule, delivery };
}

/** @param {ReturnType<typeof settingsOf>} settings */
function describe({ broker, subscriber, deadLetterSink, rule, delivery }) {
  // In the older form, an empty value asks only that the attribute be present.
  const attributes = Object.entries(rule?.attributes ?? {}).map(([name, value]) =>
    value ? { exact: { [name]: value } } : { cesql: `EXISTS ${name}` },
  );
  const filters = [...attributes, ...(rule?.filters ?? [])];
  const trial = new URLSearchParams({ dialect: "json", filter: JSON.stringify(filters) });
  const filter = h(
    "div",
    {},
    h("pre", {}, filters.map((it) => JSON.stringify(it)).join("\n")),
    h("a", { href: `#/filter/${broker}?${trial}` }, "Try it on recent events"),
  );
  const { route, order, fallback } = rule?.claim ?? {};
  return facts([
    ["Broker", h("span", {}, `${broker} · `, h("a", { href: `#/tail/${broker}` }, "Tail"))],
    ["Filter", filters.length > 0 ? filter : "None"],
    ["Only from", rule?.source && (rule.source.names.join(", ") || rule.source.uid)],
    ["Route", route && `${route}, order ${order}`],
    ["Fallback", fallback && "Takes what no other Trigger does"],
    ["Subscriber", subscriber ?? "Not resolved"],
    [
      "Retries",
      delivery &&
        (delivery.retries > 0
          ? `${delivery.retries}, ${delivery.backoffPolicy} from ${delivery.backoffDelaySeconds} s`
          : "None"),
    ],
    ["Timeout", delivery && `${delivery.timeoutSeconds} s`],
    ["Order", delivery && delivery.order !== "none" && `By ${delivery.order}`],
    ["Dead-letter sink", deadLetterSink],
  ]);
}
