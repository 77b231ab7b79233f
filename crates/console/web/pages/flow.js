// All Brokers and Triggers. The server sorts, searches and pages, so the DOM stays small.

import { brokerOf, nameOf, overview } from "../api.js";
import { button, h, keyedList, setText } from "../dom.js";
import { count, counted, rate } from "../format.js";
import { poll } from "../poll.js";
import { tile } from "../tile.js";
import { brokerCard, columnHeads } from "./yard.js";

const PAGE_SIZE = 50;
const ROWS_ON_SCREEN = 10;
const TYPING_PAUSE_MS = 150;

/** @param {URLSearchParams} query @param {AbortSignal} signal */
export function flowPage(query, signal) {
  let offset = Math.max(0, Number.parseInt(query.get("offset") ?? "", 10) || 0);
  const tiles = Object.entries({
    troubled: tile("Triggers in trouble", count, "bad"),
    acceptedPerSecond: tile("Accepted", rate),
    deliveredPerSecond: tile("Delivered", rate),
    failedPerSecond: tile("Failed attempts", rate, "bad"),
    backlog: tile("Backlog", count),
    deadLetters: tile("Dead letters", count, "warn"),
  });
  const census = h("span", { class: "muted grow" }, "Loading…");
  const search = h("input", {
    type: "search",
    class: "search",
    placeholder: "Search names, states and subscribers  ( / )",
    "aria-label": "Search",
    value: query.get("q") ?? "",
    "data-test": "search",
    "data-search": true,
  });
  const heads = columnHeads();
  const yard = h("div", { class: "yard" });
  const showGroups = keyedList(yard, (group) => group.key, brokerCard);
  const empty = h("p", { class: "card empty", "data-test": "empty", hidden: true });
  const range = h("span", { class: "muted grow", "data-test": "page-range", role: "status" });
  const previous = button("Previous", { "data-test": "page-previous", disabled: true }, () =>
    turnTo(offset - PAGE_SIZE),
  );
  const next = button("Next", { "data-test": "page-next", disabled: true }, () =>
    turnTo(offset + PAGE_SIZE),
  );

  const refresh = poll(signal, async (signal) => {
    const answer = await overview({
      signal,
      query: { q: search.value, offset, limit: PAGE_SIZE, brokerLimit: PAGE_SIZE },
    });
    const { totals, triggers } = answer;
    if (offset > 0 && offset >= triggers.total) return turnTo(0);
    for (const [field, view] of tiles) view.update(totals[field]);
    setText(
      census,
      `${counted(totals.brokers ?? 0, "Broker")}, ${counted(totals.triggers ?? 0, "Trigger")}, worst first`,
    );
    const end = offset + triggers.items.length;
    const groups = groupByBroker(answer, end >= triggers.total);
    const focused = document.activeElement;
    showGroups(groups);
    if (focused instanceof HTMLElement && !focused.isConnected) {
      // Its Trigger may only have moved to another card.
      const rows = [...yard.querySelectorAll("a")];
      rows.find((row) => row.hash === focused.getAttribute("href"))?.focus({ preventScroll: true });
    }
    heads.hidden = triggers.items.length === 0;
    empty.hidden = groups.length > 0;
    setText(
      empty,
      search.value
        ? "Nothing matches this search."
        : "There are no Brokers or Triggers that you may see. Create some with switchyard apply or kubectl apply.",
    );
    setText(
      range,
      end > 0 ? `${count(offset + 1)}–${count(end)} of ${counted(triggers.total, "Trigger")}` : "",
    );
    previous.disabled = offset === 0;
    next.disabled = end >= triggers.total;
  });

  /** @param {number} start */
  function turnTo(start) {
    if (signal.aborted) return;
    offset = Math.max(0, start);
    history.replaceState(
      null,
      "",
      `#/?${new URLSearchParams({ q: search.value, offset: String(offset) })}`,
    );
    scrollTo(0, 0);
    refresh();
  }

  let typing = 0;
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => turnTo(0), TYPING_PAUSE_MS);
  });

  return [
    h("div", { class: "bar" }, h("h1", {}, "Flow"), census, search),
    h("div", { class: "tiles", "data-test": "summary" }, ...tiles.map(([, view]) => view.element)),
    heads,
    yard,
    empty,
    h("div", { class: "bar" }, range, previous, next),
  ];
}

/**
 * A Broker comes where its worst Trigger does. On a long page its healthy Triggers get a card of
 * their own, or they would push other Brokers' trouble out of sight.
 * @param {import("../api.js").Overview} answer
 * @param {boolean} isLastPage Brokers without Triggers come at the very end.
 */
function groupByBroker({ brokers, triggers }, isLastPage) {
  const known = new Map(brokers.items.map((broker) => [nameOf(broker), broker]));
  /** @type {Map<string, import("./yard.js").Group>} */
  const groups = new Map();
  const troubled = triggers.items.filter((it) => it.health !== "ok");
  const hosts = new Set(troubled.map((it) => nameOf(brokerOf(it))));
  const setsHealthyApart = hosts.size > 1 && triggers.items.length > ROWS_ON_SCREEN;
  for (const trigger of triggers.items) {
    const name = brokerOf(trigger);
    const isApart = setsHealthyApart && trigger.health === "ok" && hosts.has(nameOf(name));
    const key = nameOf(name) + (isApart ? " healthy" : "");
    const group = groups.get(key) ?? { key, name, broker: known.get(nameOf(name)), triggers: [] };
    group.triggers.push(trigger);
    groups.set(key, group);
  }
  for (const [key, broker] of isLastPage ? known : []) {
    if (broker.triggers === 0 && !groups.has(key))
      groups.set(key, { key, name: broker, broker, triggers: [] });
  }
  return [...groups.values()];
}
