// Loads and refreshes the regions of a page, each on its own, so that none waits for another.
//
// A region's content is the element with the same id on the page at its `data-source`, or on this
// page if it has none. `data-live` is the number of seconds between refreshes. New content fires
// the event `regionchange`.

import { getErrorText, parsePage, setNotice } from "./pages.js";

const FETCH_TIMEOUT_MS = 15_000;
const RETRY_INTERVAL_S = 5;
// A refresh can be recorded as a read of evidence, so an unchanged region is refreshed less often.
const IDLE_SLOWDOWN_DIVISOR = 20;
const MAX_IDLE_INTERVAL_S = 60;
const FOCUSABLE_SELECTOR = "a, button, input, select, textarea, summary, [tabindex]";

function isEdited(field) {
  if (field.type === "hidden") return false;
  if (field.options) {
    const defaultIndex = [...field.options].findIndex((option) => option.defaultSelected);
    return field.selectedIndex !== Math.max(defaultIndex, 0);
  }
  if (["checkbox", "radio"].includes(field.type)) return field.checked !== field.defaultChecked;
  return field.value !== field.defaultValue;
}

/** Return whether new content would discard input, or move a button from under the pointer. */
function isInUse(region) {
  const selection = getSelection();
  return (
    [...region.querySelectorAll("input, select, textarea")].some(isEdited) ||
    region.querySelector("details[open], button:hover, a:active, [data-busy]") !== null ||
    (!selection.isCollapsed && region.contains(selection.anchorNode))
  );
}

/** Replace the content of `region`. The focus moves to the same control, or else to the region. */
function replaceContent(region, newRegion) {
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  region.replaceChildren(...newRegion.childNodes);
  region.dispatchEvent(new Event("regionchange", { bubbles: true }));
  if (!focused) return;
  const controls = [...region.querySelectorAll(FOCUSABLE_SELECTOR)];
  const sameControl = focused.href && controls.find((control) => control.href === focused.href);
  region.tabIndex = -1;
  (sameControl || region).focus({ preventScroll: true });
}

/** Return the present version of `region`, or throw an error that says why there is none. */
async function fetchRegion(region) {
  let response, page;
  try {
    const signal = AbortSignal.timeout(FETCH_TIMEOUT_MS);
    response = await fetch(region.dataset.source ?? location.href, { signal });
    page = await parsePage(response);
  } catch {
    throw new Error("The console did not answer.");
  }
  const newRegion = page.getElementById(region.id);
  if (newRegion) return newRegion;
  if (new URL(response.url).pathname === "/sign-in") {
    throw new Error("You are signed out. Reload the page to sign in.");
  }
  throw new Error(getErrorText(page) ?? "This has changed. Reload the page.");
}

/** Keep `region` current. `shownHtml` is what the server sent for it at the time `changedAt`. */
async function refreshRegion(region, shownHtml, changedAt = Date.now()) {
  let intervalS = region.dataset.live;
  if (shownHtml === undefined || !document.hidden) {
    try {
      const newRegion = await fetchRegion(region);
      const hasChanged = newRegion.innerHTML !== shownHtml;
      if (hasChanged) changedAt = Date.now();
      if (hasChanged && isInUse(region)) {
        setNotice(region, "Updates are paused while you work here.", "idle");
      } else {
        setNotice(region, "");
        shownHtml = newRegion.innerHTML;
        if (hasChanged) replaceContent(region, newRegion);
        intervalS = region.dataset.live = newRegion.dataset.live ?? "";
      }
    } catch (error) {
      region.querySelector(".loading")?.remove();
      const prefix = shownHtml === undefined ? "Not loaded." : "Updates are paused.";
      setNotice(region, `${prefix} ${error.message}`, "wait");
      intervalS = RETRY_INTERVAL_S;
    }
  }
  if (!intervalS) return;
  if (document.hidden) changedAt = Date.now();
  const idleIntervalS = (Date.now() - changedAt) / 1000 / IDLE_SLOWDOWN_DIVISOR;
  intervalS = Math.max(intervalS, Math.min(idleIntervalS, MAX_IDLE_INTERVAL_S));
  setTimeout(refreshRegion, intervalS * 1000, region, shownHtml, changedAt);
}

/** Start to load or refresh each region. Call this before anything else changes the page. */
export function initializeRegions() {
  for (const region of document.querySelectorAll("[data-source], [data-live]")) {
    if (region.dataset.source) refreshRegion(region, undefined);
    else setTimeout(refreshRegion, region.dataset.live * 1000, region, region.innerHTML);
  }
}
