// Opens the menu on a phone, and keeps its counts current. The page never waits for the counts.

const REFRESH_INTERVAL_MS = 30_000;
const FETCH_TIMEOUT_MS = 10_000;

/** Return each entry's count, or nothing if the console does not answer with them. */
async function fetchCounts(url) {
  try {
    const signal = AbortSignal.timeout(FETCH_TIMEOUT_MS);
    return await (await fetch(url, { signal, redirect: "error" })).json();
  } catch {
    return {};
  }
}

/** Show each count above 0. One that is not known is a question mark, and never a 0. */
async function refreshCounts(menu) {
  const counts = await fetchCounts(menu.dataset.counts);
  for (const badge of menu.querySelectorAll("[data-count]")) {
    const count = counts[badge.dataset.count];
    badge.hidden = count === 0;
    badge.textContent = count?.toLocaleString("en") ?? "?";
    badge.title = `${badge.dataset.label}: ${count ?? "not known at the moment"}`;
  }
}

/** Start to handle the menu, if the page has one. */
export function initializeMenu() {
  const menu = document.getElementById("menu");
  if (!menu) return;
  const button = document.querySelector("[aria-controls=menu]");
  button.addEventListener("click", () => {
    button.ariaExpanded = String(button.ariaExpanded !== "true");
  });
  if (!menu.querySelector("[data-count]")) return;
  refreshCounts(menu);
  setInterval(() => document.hidden || refreshCounts(menu), REFRESH_INTERVAL_MS);
}
