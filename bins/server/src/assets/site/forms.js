// Submits forms. One with `data-post` is sent to that API route as JSON, and any other opens a page.

import { findEventElement, parsePage, requireElement } from "./dom.js";
import { filterPage, openPage, refreshPage } from "./navigation.js";
import { fetchWithKey } from "./session.js";

const BUDGET_PREFIX = "budget.";
const OFFLINE_MESSAGE = "The server does not answer, and may not have received this. Check that it runs.";
const SIGNED_OUT_MESSAGE = "This was not sent, because the session has expired. Sign in, and send it again.";

/**
 * The forms whose request is in flight.
 * @type {WeakSet<HTMLFormElement>}
 */
const busyForms = new WeakSet();

/** A field whose text cannot be sent. */
class FieldError extends Error {}

export function installFormHandlers() {
  document.addEventListener("submit", submitForm);
  document.addEventListener("input", (event) => {
    const form = findEventElement(event, "form[data-filters-page]");
    if (form instanceof HTMLFormElement) void filterPage(buildFormUrl(form, null));
  });
}

/** @param {SubmitEvent} event */
async function submitForm(event) {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.matches(".sign-in")) return;
  event.preventDefault();
  if ("filtersPage" in form.dataset) return;
  if (!form.dataset.post) return openPage(buildFormUrl(form, event.submitter));
  if (busyForms.has(form)) return;
  busyForms.add(form);
  const errorNotice = requireElement(".form-error", form);
  errorNotice.replaceChildren();
  try {
    errorNotice.replaceChildren(...(await postForm(form, form.dataset.post, event.submitter)));
  } catch (error) {
    errorNotice.replaceChildren(error instanceof FieldError ? error.message : OFFLINE_MESSAGE);
  } finally {
    busyForms.delete(form);
  }
}

/**
 * Posts `form` to `route`, and updates the page. Returns the content of an error message, which is empty on success.
 * @param {HTMLFormElement} form
 * @param {string} route
 * @param {HTMLElement | null} submitter
 * @returns {Promise<(Node | string)[]>}
 */
async function postForm(form, route, submitter) {
  const response = await fetchWithKey(route, { method: "POST", body: serializeForm(form, submitter) });
  if (response.ok) {
    await ("opensJob" in form.dataset ? openPage(`/jobs/${(await response.json()).id}`) : refreshPage());
    return [];
  }
  if (response.status === 401) {
    await refreshPage();
    return [SIGNED_OUT_MESSAGE];
  }
  const message = (await parsePage(response)).getElementById("error-message");
  return message ? [...message.childNodes] : [`The request failed with HTTP status ${response.status}.`];
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 * @returns {[string, string][]} The name and value of each field that is not blank.
 */
function listFields(form, submitter) {
  const fields = [...new FormData(form, submitter)].filter(([, value]) => String(value).trim());
  return fields.map(([name, value]) => [name, String(value)]);
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 * @returns {string}
 */
function buildFormUrl(form, submitter) {
  return `${form.action}?${new URLSearchParams(listFields(form, submitter))}`;
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 * @returns {string}
 */
function serializeForm(form, submitter) {
  /** @type {{ budget?: Record<string, string>, [name: string]: unknown }} */
  const body = {};
  for (const [name, value] of listFields(form, submitter)) {
    const field = form.elements.namedItem(name);
    const type = field instanceof HTMLInputElement ? field.type : "text";
    if (name === "params") {
      const lines = value.split("\n").filter((line) => line.trim());
      body.params = Object.fromEntries(lines.map(parseParameter));
    } else if (name.startsWith(BUDGET_PREFIX)) {
      body.budget = { ...body.budget, [name.slice(BUDGET_PREFIX.length)]: value };
    } else if (type === "checkbox") {
      body[name] = true;
    } else {
      body[name] = type === "number" ? Number(value) : value;
    }
  }
  return JSON.stringify(body);
}

/**
 * @param {string} line
 * @returns {[string, string]}
 */
function parseParameter(line) {
  const separatorIndex = line.indexOf("=");
  if (separatorIndex < 1) throw new FieldError(`Write the parameter "${line}" as name=value.`);
  return [line.slice(0, separatorIndex).trim(), line.slice(separatorIndex + 1).trim()];
}
