// The keyboard shortcuts of the labelling page. Each clicks a button, so the form's usual handling applies.

/**
 * Whether the key press is meant for the browser or for a text field, or only repeats a held key.
 * @param {KeyboardEvent} event
 * @returns {boolean}
 */
function isReservedKeyPress(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  return hasModifier || event.repeat || event.target instanceof HTMLInputElement;
}

/**
 * Clicks the button whose shortcut was pressed. A digit without a button starts a number in the label field.
 * @param {KeyboardEvent} event
 */
function handleKeyPress(event) {
  const section = document.querySelector(".labelling");
  if (!section || isReservedKeyPress(event)) return;
  const key = event.key.toLowerCase();
  const button = [...section.querySelectorAll("button")].find((candidate) => candidate.ariaKeyShortcuts === key);
  if (button) {
    event.preventDefault();
    button.click();
  } else if (/^[\d.-]$/.test(key)) {
    /** @type {HTMLInputElement | null} */
    const field = section.querySelector("input[name=label]");
    field?.focus();
  }
}

/**
 * Ignores the second click of a double click, which would label the next run unread.
 * @param {MouseEvent} event
 */
function handleClick(event) {
  if (event.detail > 1 && event.target instanceof Element && event.target.closest(".labelling button")) {
    event.preventDefault();
  }
}

export function installLabellingHandlers() {
  document.addEventListener("keydown", handleKeyPress);
  document.addEventListener("click", handleClick);
}
