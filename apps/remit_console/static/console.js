// Progressive enhancement. Every page also works without scripts.

import { initializeForms } from "./forms.js";
import { initializeMenu } from "./menu.js";
import { initializeRegions } from "./regions.js";
import { initializeSteppers } from "./stepper.js";
import { initializeTimes } from "./times.js";

/** Fill in the local stack's code. It arrives in the URL fragment, which no server or log sees. */
function fillStackCode(input) {
  const code = location.hash.slice(1) || sessionStorage.code || "";
  sessionStorage.code = code;
  input.value = code;
  history.replaceState(null, "", location.pathname + location.search);
}

initializeRegions();
initializeTimes();
initializeForms();
initializeMenu();
initializeSteppers();

const codeInput = document.querySelector("form[action='/sign-in'] input[name=code]");
if (codeInput) fillStackCode(codeInput);
