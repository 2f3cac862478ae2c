// Asking before a change, for the token, and saying what came of it.

import { asApiError, token } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { refresh } from "./live.js";

const TOAST_MS = 6000;
let toastTimer = 0;

/** @param {string} text */
function toast(text) {
  clearTimeout(toastTimer);
  byId("toast").textContent = text;
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}

/** @param {string} label @param {Node} control */
export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);

export function tokenField() {
  const rule = { pattern: "\\s*[!-~]+\\s*", title: "ASCII letters, digits and punctuation" };
  return field("Token", h("input", { type: "password", name: "token", required: true, autocomplete: "off", ...rule }));
}

/** Returns what the form holds, and keeps any token in it. @param {SubmitEvent} event */
export function submitted(event) {
  event.preventDefault();
  const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
  if (form.has("token")) token.set(String(form.get("token")).trim());
  return form;
}

/**
 * Shows a form until `act` has succeeded. If the broker wants its token, the form asks for that too.
 * @param {string} title
 * @param {import("./dom.js").Child} body
 * @param {{ verb: string, act: (form: FormData) => Promise<string> }} [action] `act` says what it did.
 */
export function openDialog(title, body, action) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
  const outcome = h("div.outcome");
  const confirm = action && h("button.primary", {}, action.verb);
  /** @param {SubmitEvent} event */
  const onsubmit = async (event) => {
    const form = submitted(event);
    if (!action || !confirm || confirm.ariaDisabled) return;
    confirm.ariaDisabled = "true";
    try {
      toast(await action.act(form));
      if (confirm.isConnected) dialog.close();
      refresh();
    } catch (cause) {
      const { status, message } = asApiError(cause);
      const need = token.get() ? "The broker refused that token." : "Changes need the broker's http.token.";
      patch(outcome, [
        h("p.banner.bad", { role: "alert" }, status === 401 ? need : sentence(message)),
        status === 401 && tokenField(),
      ]);
      outcome.querySelector("input")?.focus();
    }
    confirm.ariaDisabled = null;
  };
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, action ? "Cancel" : "Close");
  const heading = h("h2", { id: "dialog-title" }, title);
  dialog.replaceChildren(h("form", { onsubmit }, heading, body, outcome, h("footer", {}, cancel, confirm)));
  dialog.showModal();
}
