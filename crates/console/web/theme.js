import { byId, setAttributes } from "./dom.js";

const KEY = "switchyard.theme";
const THEMES = ["auto", "light", "dark"];

export function offerThemes() {
  const toggle = byId("theme", HTMLButtonElement);
  let index = Math.max(0, THEMES.indexOf(localStorage.getItem(KEY) ?? ""));
  const apply = () => {
    setAttributes(document.documentElement, { "data-theme": index > 0 && THEMES[index] });
    toggle.textContent = `Theme: ${THEMES[index]}`;
  };
  toggle.addEventListener("click", () => {
    index = (index + 1) % THEMES.length;
    localStorage.setItem(KEY, THEMES[index]);
    apply();
  });
  apply();
}
