// Chooses the page from the URL's fragment: #/PAGE/NAMESPACE/NAME?QUERY.

import { parseName } from "./api.js";
import { byId, h, setAttributes } from "./dom.js";
import { listenToKeys } from "./keys.js";
import { filterPage } from "./pages/filter.js";
import { flowPage } from "./pages/flow.js";
import { tailPage } from "./pages/tail.js";
import { triggerPage } from "./pages/trigger.js";
import { clearProblems } from "./problems.js";
import { offerThemes } from "./theme.js";

const main = byId("page", HTMLElement);
let visit = new AbortController();

function navigate() {
  visit.abort();
  visit = new AbortController();
  clearProblems();
  const [, page = "", rest = "", search = ""] =
    /^#\/([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const object = parseName(rest);
  main.replaceChildren(...contentOf(page, object, new URLSearchParams(search), visit.signal));
  document.title = `${object ? rest : main.querySelector("h1")?.textContent} · Switchyard`;
  for (const link of document.querySelectorAll("nav a")) {
    const isCurrent =
      link.getAttribute("data-page") === (page === "triggers" || !page ? "flow" : page);
    setAttributes(link, { "aria-current": isCurrent && "page" });
  }
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

/**
 * @param {string} page
 * @param {import("./api.js").Name | undefined} object
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal Ends when the page is left.
 */
function contentOf(page, object, query, signal) {
  if (page === "") return flowPage(query, signal);
  if (page === "tail") return tailPage(object, query, signal);
  if (page === "filter") return filterPage(object, query, signal);
  if (page === "triggers" && object) return triggerPage(object, signal);
  return [h("h1", {}, "No such page"), h("a", { href: "#/" }, "Back to the flow")];
}

offerThemes();
listenToKeys();
addEventListener("hashchange", navigate);
navigate();
