// The bearer token, and the dialog that asks for it.

import { byId } from "./dom.js";

const KEY = "switchyard.token";
const dialog = byId("token-dialog", HTMLDialogElement);
const input = byId("token-input", HTMLInputElement);
const error = byId("token-error", HTMLElement);
const signOut = byId("sign-out", HTMLButtonElement);

/** @type {Promise<void> | undefined} */
let asking;

export function token() {
  return sessionStorage.getItem(KEY);
}

/**
 * Resolves once a token has been entered. Requests that are refused together share one dialog.
 * @param {string} refusal What the server said of the last token.
 */
export function askForToken(refusal) {
  asking ??= new Promise((resolve) => {
    error.hidden = token() === null;
    error.textContent = refusal;
    sessionStorage.removeItem(KEY);
    dialog.showModal();
    byId("token-form", HTMLFormElement).onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(KEY, input.value.trim());
      input.value = "";
      signOut.hidden = false;
      asking = undefined;
      dialog.close();
      resolve();
    };
  });
  return asking;
}

// Nothing works without a token, so Escape must not leave a dead page behind.
dialog.addEventListener("close", () => {
  if (asking && !dialog.open) dialog.showModal();
});

signOut.hidden = token() === null;
signOut.addEventListener("click", () => {
  sessionStorage.removeItem(KEY);
  location.reload();
});
