// Reveals a trace of checks one step at a time.

/** Enable the buttons and the slider that reveal a trace one step at a time. */
function initializeStepper(stepper) {
  const steps = [...stepper.querySelectorAll("li")];
  const slider = stepper.querySelector("input");
  const showSteps = (count) => {
    slider.value = count;
    for (const [index, step] of steps.entries()) step.hidden = index >= count;
  };
  const commands = {
    start: () => showSteps(1),
    next: () => showSteps((slider.valueAsNumber % steps.length) + 1),
    all: () => showSteps(steps.length),
  };
  stepper.querySelector(".stepper").hidden = false;
  slider.addEventListener("input", () => showSteps(slider.valueAsNumber));
  for (const button of stepper.querySelectorAll("button")) {
    button.addEventListener("click", commands[button.dataset.step]);
  }
}

/** Enable the page's present and future steppers. */
export function initializeSteppers() {
  const initializeAll = (root) => root.querySelectorAll("[data-stepper]").forEach(initializeStepper);
  initializeAll(document);
  addEventListener("regionchange", (event) => initializeAll(event.target));
}
