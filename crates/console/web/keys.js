import { byId } from "./dom.js";

/** @type {Record<string, string | undefined>} */
const PAGES = { f: "#/", l: "#/tail", t: "#/filter" };
/** @type {Record<string, number | undefined>} */
const STEPS = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 };

export function listenToKeys() {
  const help = byId("help-dialog", HTMLDialogElement);
  byId("help", HTMLButtonElement).addEventListener("click", () => help.showModal());
  let previous = "";
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (!(target instanceof Element) || target.closest("dialog")) return;
    const leavesSearch = key === "ArrowDown" && target.matches("[type=search]");
    if (target.matches("input, textarea, select") && !leavesSearch) return;
    const page = previous === "g" && PAGES[key];
    const step = STEPS[key];
    previous = key;
    if (page) location.hash = page;
    else if (key === "?") help.showModal();
    else if (key === "/") focusSearch();
    else if (!step || target.matches("pre, ol") || !move(step)) return;
    event.preventDefault();
  });
}

function focusSearch() {
  const search = document.querySelector("[data-search]");
  if (search instanceof HTMLElement) search.focus();
  else location.hash = "#/";
}

/** @param {number} step @returns {boolean} Whether there was a row to move to. */
function move(step) {
  const rows = [...document.querySelectorAll("[data-search][type=search], [data-row]")];
  const current = document.activeElement ? rows.indexOf(document.activeElement) : -1;
  const next =
    current < 0 ? step > 0 && document.querySelector("[data-row]") : rows[current + step];
  if (!(next instanceof HTMLElement)) return false;
  next.focus();
  return true;
}
