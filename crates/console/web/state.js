import { h, setAttributes, setText } from "./dom.js";

const TONES = { ok: "good", warning: "warn", critical: "bad" };

/** @param {import("./api.js").Trigger} trigger */
export function toneOf({ state, health }) {
  return state === "Paused" && health !== "critical" ? "held" : TONES[health];
}

/** @param {import("./dom.js").Attributes} [attributes] */
export function stateBadge(attributes) {
  const element = h("span", { class: "badge", ...attributes }, "…");
  /** @param {import("./api.js").Trigger} trigger */
  const update = (trigger) => {
    setText(element, trigger.state === "NotReady" ? "Not ready" : trigger.state);
    setAttributes(element, { "data-tone": toneOf(trigger) });
  };
  return { element, update };
}
