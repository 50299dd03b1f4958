// Questions before an action, and word of how it went.

/** @import { Child } from "./dom.mjs" */
import { byId, h, render } from "./dom.mjs";
import { cause } from "./format.mjs";
import { button } from "./parts.mjs";
import { refresh } from "./poll.mjs";

const TOAST_MS = 6000;

/**
 * Opens a modal dialog. Unless it has a field, the focus starts on the way out, so that a key held
 * down confirms nothing.
 * @param {string} title
 * @param {Child[]} body
 * @param {string} [verb] The confirming button, if there is something to confirm.
 * @param {"primary" | "danger"} [kind]
 * @returns {Promise<boolean>}
 */
export function ask(title, body, verb, kind = "primary") {
  // An action that was pressed twice before its question came up asks once.
  if (document.querySelector("dialog[open]")) return Promise.resolve(false);
  const dialog = h("dialog", { "aria-labelledby": "question" });
  const back = button(verb ? "Back" : "Close", () => dialog.close());
  const confirm = verb && h("button", { class: kind, value: "yes" }, verb);
  const heading = h("h2", { id: "question" }, title);
  dialog.append(h("form", { method: "dialog" }, heading, ...body, h("div", { class: "actions" }, back, confirm)));
  (dialog.querySelector("input, textarea") ?? back).setAttribute("autofocus", "");
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/**
 * Runs an action and reports on it. A warning or a failure stays until it is dismissed.
 * @param {() => Promise<string | {warning: string} | false>} action Says what it did, or false if it was called off.
 */
export async function act(action) {
  const place = byId("toast");
  const dismiss = button("Dismiss", () => render(place));
  try {
    const done = await action();
    if (!done) return;
    if (typeof done === "string") {
      const toast = h("p", { class: "card notice good" }, done);
      place.replaceChildren(toast);
      setTimeout(() => toast.remove(), TOAST_MS);
    } else {
      place.replaceChildren(h("p", { class: "card notice warn" }, done.warning, dismiss));
    }
  } catch (error) {
    place.replaceChildren(h("p", { class: "card notice bad" }, `That failed: ${cause(error)}.`, dismiss));
  }
  refresh();
}
