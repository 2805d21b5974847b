// Loads pages with the session key, and keeps the shown one current.

import { guardButtonsDuring } from "./activation.js";
import { findEventElement, parsePage, requireElement } from "./dom.js";
import { scrollToActiveNode } from "./graph.js";
import { patchPage, recordToggle } from "./patch.js";
import { fetchWithKey } from "./session.js";

/** While the server is down or the session has expired, every page asks again at this interval. */
const RETRY_INTERVAL_MS = 2000;
const DOWNLOAD_TIMEOUT_MS = 60_000;

const main = requireElement("main");
/** The URL of the page that `main` shows. */
let shownUrl = "";
/** @type {number | undefined} */
let refreshTimer;
let latestRequestId = 0;

export function installNavigationHandlers() {
  document.addEventListener("click", recordToggle);
  document.addEventListener("click", followLink);
  addEventListener("popstate", () => {
    if (getPageUrl() !== shownUrl) void refreshPage();
  });
}

/** @returns {string} */
export function getPageUrl() {
  return location.pathname + location.search;
}

/** Keeps current the page that the browser itself has loaded. */
export function startLiveUpdates() {
  shownUrl = getPageUrl();
  localizeTimes(main);
  scheduleRefresh(Number(main.dataset.refreshMs));
}

/** @param {boolean} isOffline */
export function showOfflineNotice(isOffline) {
  requireElement("#offline").hidden = !isOffline;
}

/** Requests the page at the current URL. It patches the shown page if that has the same URL, or else replaces it. */
export async function refreshPage() {
  const requestId = ++latestRequestId;
  const url = getPageUrl();
  clearTimeout(refreshTimer);
  const page = await fetchWithKey(url)
    .then(parsePage)
    .catch(() => null);
  if (requestId !== latestRequestId) return;
  const updated = page?.querySelector("main");
  const signInForm = page?.querySelector(".sign-in") ?? null;
  guardButtonsDuring(() => {
    showOfflineNotice(!updated);
    if (!page || !updated) return;
    showSignInForm(signInForm);
    if (url !== shownUrl) main.replaceChildren();
    shownUrl = url;
    if (signInForm) return;
    document.title = page.title;
    localizeTimes(updated);
    patchPage(main, updated);
  });
  scrollToActiveNode();
  scheduleRefresh(updated && !signInForm ? Number(main.dataset.refreshMs) : RETRY_INTERVAL_MS);
}

/** Replaces the shown page with the one at the current URL, and scrolls to its start or to the URL's anchor. */
export async function loadPage() {
  shownUrl = "";
  await refreshPage();
  const anchor = document.getElementById(location.hash.slice(1));
  if (anchor) anchor.scrollIntoView();
  else scrollTo(0, 0);
}

/** @param {string} url */
export async function openPage(url) {
  history.pushState(null, "", url);
  await loadPage();
}

/**
 * Patches the shown page to the one at `url`, which has other filters. The focus stays in the field.
 * @param {string} url
 */
export async function filterPage(url) {
  history.replaceState(null, "", url);
  shownUrl = getPageUrl();
  await refreshPage();
}

/**
 * Shows `form` above the page, which stays as it is. `null` removes it.
 * @param {Element | null} form
 */
function showSignInForm(form) {
  const container = requireElement("#session");
  if (!form) {
    container.replaceChildren();
  } else if (!container.hasChildNodes()) {
    // The user may be typing an answer.
    form.querySelector("[autofocus]")?.removeAttribute("autofocus");
    container.append(form);
  }
}

/** @param {number} delayMs NaN for a page that does not change. */
function scheduleRefresh(delayMs) {
  clearTimeout(refreshTimer);
  if (!delayMs) return;
  refreshTimer = setTimeout(() => {
    if (document.hidden) document.addEventListener("visibilitychange", refreshPage, { once: true });
    else void refreshPage();
  }, delayMs);
}

/** @param {Element} root */
function localizeTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  }
}

/** @param {MouseEvent} event */
function followLink(event) {
  const link = findEventElement(event, "a[href]");
  if (!(link instanceof HTMLAnchorElement) || link.origin !== location.origin) return;
  const opensTab = event.ctrlKey || event.metaKey || event.shiftKey;
  const isAnchor = link.hash && link.pathname + link.search === shownUrl;
  if (!link.download && (opensTab || isAnchor)) return;
  event.preventDefault();
  void (link.download ? downloadFile(link) : openPage(link.href));
}

/** @param {HTMLAnchorElement} link */
async function downloadFile(link) {
  const response = await fetchWithKey(link.href).catch(() => null);
  // A refresh shows the cause: the server is down, the session has expired, or the job cannot be read.
  if (!response?.ok) return refreshPage();
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: link.download }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_TIMEOUT_MS);
}
