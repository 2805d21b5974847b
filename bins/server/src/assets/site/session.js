// The session key, and the requests that carry it.
//
// Browsers send a cookie to every port of its host, so there is none. The key is in localStorage, which is private to
// this origin. A page that the browser loads itself is therefore the sign-in form, which the script then replaces.

const STORAGE_NAME = "forkcast.session";

/**
 * Settles when the latest token exchange has ended. Requests wait for it.
 * @type {Promise<unknown>}
 */
let pendingExchange = Promise.resolve();

/** @returns {boolean} */
export function hasSessionKey() {
  return localStorage.getItem(STORAGE_NAME) !== null;
}

/**
 * Exchanges `token` for a session key, and returns whether the server accepted it. Rejects if the server is down.
 * @param {string} token
 * @returns {Promise<boolean>}
 */
export function exchangeToken(token) {
  const exchange = requestSessionKey(token.trim());
  pendingExchange = Promise.allSettled([exchange]);
  return exchange;
}

/**
 * @param {string} token
 * @returns {Promise<boolean>}
 */
async function requestSessionKey(token) {
  // No other character can be sent in a header, or be part of a token.
  if (!/^[!-~]+$/.test(token)) return false;
  const response = await fetch("/session", { headers: { authorization: `Bearer ${token}` } });
  if (response.ok) localStorage.setItem(STORAGE_NAME, await response.text());
  return response.ok;
}

/**
 * Sends a request with the session key. An error response to it is a page.
 * @param {string} url
 * @param {Omit<RequestInit, "headers">} options
 * @returns {Promise<Response>}
 */
export async function fetchWithKey(url, options = {}) {
  await pendingExchange;
  const authorization = `Bearer ${localStorage.getItem(STORAGE_NAME)}`;
  return fetch(url, { ...options, headers: { accept: "text/html", authorization } });
}
