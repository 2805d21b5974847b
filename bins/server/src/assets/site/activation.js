// A control must not act before the user could have read it. So a button that posts a form ignores input for a moment
// after it appears or moves, and the second click of a double click does nothing.

import { findEventElement } from "./dom.js";

const ACTIVATION_DELAY_MS = 1000;
const MAX_SHIFT_PIXELS = 8;
/** A form with `data-immediate` is for rapid input whose effect can be undone. */
const GUARDED_BUTTONS = "form[data-post]:not([data-immediate]) button";

/** @type {WeakMap<Element, number>} */
const activationTimers = new WeakMap();

export function installActivationGuard() {
  document.addEventListener(
    "click",
    (event) => {
      const control = findEventElement(event, `${GUARDED_BUTTONS}, a[download]`);
      if (control && (event.detail > 1 || control.ariaDisabled === "true")) {
        event.preventDefault();
        event.stopPropagation();
      }
    },
    { capture: true },
  );
}

/**
 * Calls `updatePage`, and delays each button that this adds, moves or gives another effect.
 * @param {() => void} updatePage
 */
export function guardButtonsDuring(updatePage) {
  const statesBefore = readButtonStates();
  updatePage();
  for (const [button, state] of readButtonStates()) {
    const before = statesBefore.get(button);
    const isUnchanged =
      before?.effect === state.effect && Math.hypot(before.x - state.x, before.y - state.y) <= MAX_SHIFT_PIXELS;
    if (!isUnchanged) delayActivation(button);
  }
}

/** @returns {Map<Element, { effect: string, x: number, y: number }>} */
function readButtonStates() {
  const states = new Map();
  for (const button of document.querySelectorAll(GUARDED_BUTTONS)) {
    const form = button.closest("form");
    const fieldNames = [...(form?.querySelectorAll("[name]") ?? [])].map((field) => field.getAttribute("name"));
    const effect = JSON.stringify([form?.dataset.post, fieldNames, button.getAttribute("value"), button.textContent]);
    const { x, y } = button.getBoundingClientRect();
    states.set(button, { effect, x, y });
  }
  return states;
}

/** @param {Element} button */
function delayActivation(button) {
  clearTimeout(activationTimers.get(button));
  button.ariaDisabled = "true";
  activationTimers.set(button, setTimeout(() => button.removeAttribute("aria-disabled"), ACTIVATION_DELAY_MS));
}
