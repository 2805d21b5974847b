// Typed access to the page's elements.

/**
 * Returns the element that matches `selector`, which the server always renders.
 * @param {string} selector
 * @param {ParentNode} root
 * @returns {HTMLElement}
 */
export function requireElement(selector, root = document) {
  const element = root.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`The page has no element that matches ${selector}.`);
  return element;
}

/**
 * Returns the target of `event` or its nearest ancestor that matches `selector`.
 * @param {Event} event
 * @param {string} selector
 * @returns {Element | null}
 */
export function findEventElement(event, selector) {
  return event.target instanceof Element ? event.target.closest(selector) : null;
}

/**
 * @param {Response} response
 * @returns {Promise<Document>}
 */
export async function parsePage(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}
