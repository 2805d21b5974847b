// Signs in, by the link's token or by the form, without losing the page or the text typed into it.

import { requireElement } from "./dom.js";
import { getPageUrl, loadPage, refreshPage, showOfflineNotice, startLiveUpdates } from "./navigation.js";
import { exchangeToken, hasSessionKey } from "./session.js";

/** In sessionStorage: the page that was open when the session expired, for a link that replaces it in the same tab. */
const STORAGE_NAME = "forkcast.draft";

/**
 * @typedef {object} Draft
 * @property {string} url
 * @property {Record<string, string>} values The text of each field, by `getFieldKey`.
 */

/** Signs in with the token in the URL or with the stored key, and shows the page. */
export async function startSession() {
  document.addEventListener("submit", submitToken);
  addEventListener("pagehide", saveDraft);
  const token = new URLSearchParams(location.search).get("token");
  const needsSignIn = document.querySelector(".sign-in") !== null;
  if (token !== null) {
    // Removes the token from the history.
    history.replaceState(null, "", "/");
    if (needsSignIn) return;
    await exchangeToken(token);
    startLiveUpdates();
    await restoreDraft();
  } else if (needsSignIn && hasSessionKey()) {
    requireElement("main").replaceChildren();
    await loadPage();
  }
}

/** @param {SubmitEvent} event */
async function submitToken(event) {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || !form.matches(".sign-in")) return;
  event.preventDefault();
  const isAccepted = await exchangeToken(String(new FormData(form).get("token"))).catch(() => null);
  showOfflineNotice(isAccepted === null);
  requireElement("#invalid-token", form).hidden = isAccepted !== false;
  if (!isAccepted) return;
  sessionStorage.removeItem(STORAGE_NAME);
  await (form.closest("main") ? loadPage() : refreshPage());
}

/** @returns {(HTMLInputElement | HTMLTextAreaElement)[]} */
function listTextFields() {
  const fields = document.querySelectorAll("main [data-post] :is(textarea, input:not([type]), [type=number])");
  return [...fields].filter((field) => field instanceof HTMLInputElement || field instanceof HTMLTextAreaElement);
}

/**
 * The key includes the form's route, so that an answer is restored only to its own question.
 * @param {HTMLInputElement | HTMLTextAreaElement} field
 * @returns {string}
 */
function getFieldKey(field) {
  return `${field.form?.dataset.post} ${field.name}`;
}

function saveDraft() {
  if (!document.querySelector(".sign-in, #offline:not([hidden])")) return;
  const editedFields = listTextFields().filter((field) => field.value !== field.defaultValue);
  // The sign-in page has no fields, and must not replace the draft of the page before it.
  if (editedFields.length === 0 && readDraft()?.url === getPageUrl()) return;
  if (editedFields.length === 0 && getPageUrl() === "/") return;
  const values = Object.fromEntries(editedFields.map((field) => [getFieldKey(field), field.value]));
  sessionStorage.setItem(STORAGE_NAME, JSON.stringify({ url: getPageUrl(), values }));
}

/** @returns {Draft | null} */
function readDraft() {
  return JSON.parse(sessionStorage.getItem(STORAGE_NAME) ?? "null");
}

async function restoreDraft() {
  const draft = readDraft();
  if (!draft) return;
  sessionStorage.removeItem(STORAGE_NAME);
  history.replaceState(null, "", draft.url);
  await loadPage();
  for (const field of listTextFields()) {
    field.value = draft.values[getFieldKey(field)] ?? field.value;
  }
}
