// Enhances the inbox and a request's page: "select all", and typed text that survives a stale form.

const DRAFT_KEY = "approval-draft";
const TYPED_FIELD_SELECTOR = "input:not([type=hidden]), textarea";

function selectAll({ target }) {
  if (!target.matches("[data-select-all]")) return;
  for (const checkbox of target.form.querySelectorAll("input[name=action]")) {
    checkbox.checked = target.checked;
  }
}

function saveDraft({ target: form }) {
  const fields = [...form.querySelectorAll(TYPED_FIELD_SELECTOR)];
  const values = Object.fromEntries(fields.map((field) => [field.name, field.value]));
  sessionStorage.setItem(DRAFT_KEY, JSON.stringify({ url: form.getAttribute("action"), values }));
}

function restoreDraft(form, draft) {
  if (form.dataset.draft !== "restore" || draft?.url !== form.getAttribute("action")) return;
  for (const field of form.querySelectorAll(TYPED_FIELD_SELECTOR)) {
    field.value = draft.values[field.name] ?? field.value;
  }
}

const draft = JSON.parse(sessionStorage.getItem(DRAFT_KEY));
sessionStorage.removeItem(DRAFT_KEY);
for (const form of document.querySelectorAll("form[data-draft]")) {
  restoreDraft(form, draft);
  form.addEventListener("submit", saveDraft);
}
addEventListener("change", selectAll);

// A notice describes the step that led to this page, so a reload does not repeat it.
const url = new URL(location);
for (const name of ["notice", "approved"]) url.searchParams.delete(name);
history.replaceState(null, "", url);
