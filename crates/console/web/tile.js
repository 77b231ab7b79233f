import { h, setAttributes, setText, svg } from "./dom.js";

const SAMPLES = 60;

/**
 * A headline figure, with a line of its values since the page was opened.
 * @param {string} label
 * @param {(value: number) => string} format
 * @param {string} [tone] Its colour while it is above zero.
 */
export function tile(label, format, tone) {
  const figure = h("strong", {}, "–");
  const line = svg("polyline", {});
  const area = svg("polygon", {});
  const chart = svg(
    "svg",
    { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" },
    area,
    line,
  );
  const element = h(
    "div",
    { class: "card tile" },
    h("span", { class: "muted" }, label),
    figure,
    chart,
  );
  /** @type {number[]} */
  let history = [];
  /** @param {number | null | undefined} value */
  const update = (value) => {
    setText(figure, typeof value === "number" ? format(value) : "–");
    setAttributes(element, { "data-tone": Boolean(value) && tone });
    if (typeof value !== "number") return;
    history = [...(history.length ? history : [value]), value].slice(-SAMPLES);
    const top = Math.max(...history) || 1;
    const points = history.map((it, index) => `${index / (history.length - 1)},${1 - it / top}`);
    setAttributes(line, { points: points.join(" ") });
    setAttributes(area, { points: `0,1 ${points.join(" ")} 1,1` });
  };
  return { element, update };
}
