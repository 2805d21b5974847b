// The drawing of a pipeline: follows the active node, and opens the step of a node that is clicked.

import { findEventElement } from "./dom.js";

/** @type {Element | undefined} */
let lastActiveNode;

export function installGraphHandlers() {
  document.addEventListener("click", (event) => {
    const nodeId = findEventElement(event, ".node")?.getAttribute("data-node");
    const step = nodeId && [...document.querySelectorAll(`.step[data-node="${CSS.escape(nodeId)}"]`)].at(-1);
    if (!step) return;
    step.toggleAttribute("open", true);
    step.scrollIntoView({ behavior: "smooth", block: "center" });
  });
}

/** Centers the active node in the graph when it changes. The page does not scroll. */
export function scrollToActiveNode() {
  const node = document.querySelector(".node.running, .node.waiting");
  const canvas = node?.closest(".canvas");
  if (!node || !canvas || node === lastActiveNode) return;
  lastActiveNode = node;
  const canvasBounds = canvas.getBoundingClientRect();
  const nodeBounds = node.getBoundingClientRect();
  const top = nodeBounds.top - canvasBounds.top - canvasBounds.height / 2;
  const left = nodeBounds.left - canvasBounds.left - canvasBounds.width / 2;
  canvas.scrollBy({ top, left, behavior: "smooth" });
}
