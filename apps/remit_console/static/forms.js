// Submits each POST form once, and shows an error in the form, which keeps what was typed.

import { getErrorText, parsePage, setNotice } from "./pages.js";

const NO_RESPONSE_TEXT =
  "The console did not answer, so this may or may not have arrived. It is safe to send it again.";

/** Send `form`. Return the URL to open next, or throw an error with the text to show. */
async function sendForm(form, submitter) {
  // A field named "action" would shadow `form.action`.
  const url = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form, submitter));
  let response;
  try {
    response = await fetch(url, { method: "POST", body, headers: { "Remit-Script": "1" } });
  } catch {
    throw new Error(NO_RESPONSE_TEXT);
  }
  if (response.status === 204) return response.headers.get("Location");
  throw new Error(getErrorText(await parsePage(response)) ?? NO_RESPONSE_TEXT);
}

function setBusy(form, submitter, isBusy) {
  form.toggleAttribute("data-busy", isBusy);
  if (submitter) submitter.ariaBusy = isBusy ? "true" : null;
}

async function handleSubmit(event) {
  const { target: form, submitter } = event;
  const method = submitter?.getAttribute("formmethod") ?? form.getAttribute("method");
  if (event.defaultPrevented || method !== "post") return;
  event.preventDefault();
  if (form.hasAttribute("data-busy")) return;
  setBusy(form, submitter, true);
  setNotice(form, "");
  try {
    location.assign(await sendForm(form, submitter));
  } catch (error) {
    setBusy(form, submitter, false);
    setNotice(form, error.message).scrollIntoView({ block: "nearest" });
  }
}

/** Handle the page's present and future forms. */
export function initializeForms() {
  addEventListener("submit", handleSubmit);
  // The browser's Back button can restore a page whose form is still busy.
  addEventListener("pageshow", () => {
    for (const form of document.querySelectorAll("[data-busy]")) {
      setBusy(form, form.querySelector("[aria-busy]"), false);
    }
  });
}
