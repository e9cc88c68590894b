// Shows each `time` element in the reader's time zone, and relative to now.

const UPDATE_INTERVAL_MS = 15_000;
const UNIT_LENGTHS_S = { year: 31_536_000, month: 2_592_000, day: 86_400, hour: 3600, minute: 60 };

const relativeFormat = new Intl.RelativeTimeFormat("en");
const LOCAL_OPTIONS = {
  year: "numeric",
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  timeZoneName: "short",
};
const localFormat = new Intl.DateTimeFormat(undefined, LOCAL_OPTIONS);
const exactFormat = new Intl.DateTimeFormat(undefined, { ...LOCAL_OPTIONS, second: "2-digit" });

function formatRelativeTime(time) {
  const offsetS = (time - Date.now()) / 1000;
  for (const [unit, lengthS] of Object.entries(UNIT_LENGTHS_S)) {
    // "1 hour" would stand for too wide a range, so that is given in the next smaller unit.
    const minCount = unit === "minute" ? 1 : 1.5;
    if (Math.abs(offsetS) >= minCount * lengthS) {
      return relativeFormat.format(Math.round(offsetS / lengthS), unit);
    }
  }
  return offsetS > 5 ? "in under a minute" : "just now";
}

/** Localize the times inside `root`, and name the reader's zone in its forms' `zone` fields. */
function localizeTimes(root) {
  for (const element of root.querySelectorAll("time[data-format]")) {
    const time = new Date(element.dateTime);
    const local = localFormat.format(time);
    const relative = formatRelativeTime(time);
    const exact = exactFormat.format(time);
    const texts = { local, exact, relative, both: `${local} (${relative})` };
    const text = texts[element.dataset.format];
    if (element.textContent !== text) element.textContent = text;
    element.title = `${exact} (${element.dateTime})`;
  }
  const zone = localFormat.resolvedOptions().timeZone;
  for (const field of root.querySelectorAll("input[name=zone]")) field.value = zone;
  for (const label of root.querySelectorAll("[data-zone]")) label.textContent = zone;
}

/** Localize the page's times, and keep the relative ones current. */
export function initializeTimes() {
  localizeTimes(document);
  addEventListener("regionchange", (event) => localizeTimes(event.target));
  setInterval(localizeTimes, UPDATE_INTERVAL_MS, document);
}
