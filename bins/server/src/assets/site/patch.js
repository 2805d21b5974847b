// Applies a newer version of the page to the shown one. Scroll positions, typed text and expanded elements stay.

import { findEventElement } from "./dom.js";

/**
 * The `details` elements that the user has opened or closed.
 * @type {WeakSet<Element>}
 */
const toggledElements = new WeakSet();

/** @param {Event} event */
export function recordToggle(event) {
  const details = findEventElement(event, "summary")?.parentElement;
  if (details) toggledElements.add(details);
}

/**
 * Mutates `root` to match `updated`. What the user may be reading stays open, even if its parent is replaced.
 * @param {Element} root
 * @param {Element} updated
 */
export function patchPage(root, updated) {
  const openIds = [...root.querySelectorAll("details[open][id]")].map((details) => details.id);
  patchNode(root, updated);
  for (const id of openIds) {
    document.getElementById(id)?.toggleAttribute("open", true);
  }
}

/**
 * @param {Node} current
 * @param {Node} updated
 */
function patchNode(current, updated) {
  if (!(current instanceof Element && updated instanceof Element)) {
    if (current.nodeValue !== updated.nodeValue) current.nodeValue = updated.nodeValue;
    return;
  }
  if (current.isEqualNode(updated) || current.matches(".form-error")) return;
  patchAttributes(current, updated);
  patchChildren(current, updated);
}

/**
 * @param {Element} current
 * @param {Element} updated
 */
function patchAttributes(current, updated) {
  for (const name of new Set([...current.getAttributeNames(), ...updated.getAttributeNames()])) {
    const value = updated.getAttribute(name);
    // An update never closes an element, and opens only one that the user has left alone.
    if (name === "open" && (value === null || toggledElements.has(current))) continue;
    if (name === "aria-disabled") continue;
    if (value === null) current.removeAttribute(name);
    else if (value !== current.getAttribute(name)) current.setAttribute(name, value);
  }
}

/**
 * @param {Element} current
 * @param {Element} updated
 */
function patchChildren(current, updated) {
  const unusedChildren = Map.groupBy([...current.childNodes].reverse(), getMatchKey);
  const updatedChildren = [...updated.childNodes];
  const matches = updatedChildren.map((child) => unusedChildren.get(getMatchKey(child))?.pop());
  const retainedChildren = new Set();
  for (const child of [...unusedChildren.values()].flat()) {
    if (isBeingRead(child)) retainedChildren.add(child);
    else child.remove();
  }
  let next = current.firstChild;
  for (const [index, child] of updatedChildren.entries()) {
    while (next && retainedChildren.has(next)) next = next.nextSibling;
    const match = matches[index];
    if (match) patchNode(match, child);
    if (match && match === next) next = match.nextSibling;
    else current.insertBefore(match ?? child, next);
  }
}

/**
 * Nodes with equal keys correspond to each other, in order. Later classes are states, which may change.
 * @param {Node} node
 * @returns {string}
 */
function getMatchKey(node) {
  return node instanceof Element ? `${node.nodeName}#${node.id || `.${node.classList[0]}`}` : node.nodeName;
}

/**
 * Whether `node` is an open case or step on the screen. That stays even if the updated list omits it.
 * @param {Node} node
 * @returns {boolean}
 */
function isBeingRead(node) {
  if (!(node instanceof HTMLDetailsElement && node.open && node.id)) return false;
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}
