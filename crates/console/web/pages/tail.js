import { pathOf } from "../api.js";
import { button, h, setAttributes, setText } from "../dom.js";
import { eventRow } from "../event.js";
import { clock, counted } from "../format.js";
import { Refusal, stream } from "../http.js";
import { sleep } from "../poll.js";
import { clearProblems, messageOf } from "../problems.js";
import { placeOf, queryForm } from "./query.js";

/** @import { Name, Stored } from "../api.js" */
/** @typedef {({ kind: "event" } & Stored) | { kind: "missed", records: number } | { kind: "end", message: string } | { kind: "start" | "idle" }} Line */

const MAX_ROWS = 200;
const MAX_DATA_BYTES = 65_536;
const RECENT = 20;
const PAINT_MS = 250;
const RECONNECT_MS = 2000;

/** @param {Name | undefined} broker @param {URLSearchParams} query @param {AbortSignal} signal */
export function tailPage(broker, query, signal) {
  /** @type {Stored[]} */
  let waiting = [];
  let seen = 0;
  let missed = 0;
  let gaps = 0;
  let isPaused = false;
  let connection = "Not started";
  const status = h("span", { class: "badge", "data-test": "tail-status", role: "status" });
  const tally = h("span", { class: "muted grow" });
  const rows = h("div");
  const empty = h("p", { class: "empty" });
  const pause = button("Pause", { "data-test": "tail-pause" }, () => setPaused(!isPaused));
  // An event that is being read should not scroll away.
  for (const type of ["click", "focusin"]) rows.addEventListener(type, () => setPaused(true));

  /** @param {boolean} paused */
  function setPaused(paused) {
    isPaused = paused;
    setText(pause, paused ? "Resume" : "Pause");
    paint();
  }

  function paint() {
    const isLive = connection === "Live";
    setText(status, isLive && isPaused ? "Paused" : connection);
    setAttributes(status, { "data-tone": isLive && (isPaused ? "held" : "good") });
    const notes = [
      `${counted(seen, "event")} seen`,
      seen > MAX_ROWS && `the newest ${MAX_ROWS} are kept`,
      missed > 0 && `${counted(missed, "record")} went by too fast to read`,
      gaps > 0 && `${counted(gaps, "gap")} while reconnecting`,
    ];
    setText(tally, notes.filter(Boolean).join(" · "));
    if (!isPaused) {
      rows.prepend(...waiting.splice(0).reverse().map(row));
      while (rows.children.length > MAX_ROWS) rows.lastElementChild?.remove();
    }
    empty.hidden = rows.children.length > 0;
    setText(empty, isLive ? "Waiting for events…" : "Choose a Broker to watch its events arrive.");
  }

  /** @param {Line[]} lines */
  function take(lines) {
    for (const line of lines) {
      if (line.kind === "start") connection = "Live";
      if (line.kind === "missed") missed += line.records;
      if (line.kind === "end") throw new Error(line.message);
      if (line.kind !== "event") continue;
      seen += 1;
      if (waiting.push(line) > MAX_ROWS) waiting.shift();
    }
  }

  /** @param {Name} broker @param {string} filters @param {AbortSignal} signal */
  async function follow(broker, filters, signal) {
    [waiting, seen, missed, gaps, connection] = [[], 0, 0, 0, "Connecting"];
    rows.replaceChildren();
    clearProblems();
    signal.addEventListener("abort", () => {
      connection = "Stopped";
    });
    setPaused(false);
    while (!signal.aborted) {
      const attempt = new AbortController();
      const query = { filters, last: gaps === 0 ? RECENT : 0, maxData: MAX_DATA_BYTES };
      const call = { signal: AbortSignal.any([signal, attempt.signal]), query };
      const error = await stream(pathOf("brokers", broker, "tail"), call, take).catch(
        (error) => error,
      );
      attempt.abort();
      if (signal.aborted) return;
      if (error instanceof Refusal && error.status < 500) {
        connection = "Stopped";
        throw error;
      }
      if (connection === "Live") gaps += 1;
      connection = "Reconnecting";
      status.title = error ? messageOf(error) : "";
      await sleep(RECONNECT_MS);
    }
  }

  const painting = setInterval(paint, PAINT_MS);
  signal.addEventListener("abort", () => clearInterval(painting));
  paint();
  const submit = h("button", { class: "primary", "data-test": "tail-start" }, "Watch");
  return [
    h(
      "div",
      { class: "bar" },
      h("h1", {}, "Live tail"),
      h("span", { class: "muted" }, "Events as a Broker stores them, newest first"),
    ),
    queryForm({ page: "tail", broker, query, submit, signal }, follow),
    h(
      "section",
      { class: "card" },
      h("header", { class: "bar" }, status, tally, pause),
      rows,
      empty,
    ),
  ];
}

/** @param {Stored} stored */
function row(stored) {
  return eventRow(stored.event, {
    lead: clock(stored.time),
    attributes: { "data-test": "event" },
    preface: () => placeOf(stored),
  });
}
