// Dialogs. Every change goes through one, whose content no refresh can move or replace.
import { CallError, messageOf } from "./api.js";
import { byId, fill, h } from "./dom.js";

/** Has the present view refreshed at once. */
export function requestRefresh() {
  dispatchEvent(new Event("refresh"));
}

// The second half of a double click lands on whatever the first half has opened or uncovered.
addEventListener("click", (event) => {
  if (event.detail < 2 || !(event.target instanceof Element) || !event.target.closest("a, button:not(.pager *), .choice")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

let noticeTimer = 0;

/** @param {Content} content */
function notify(content) {
  fill(byId("notice"), content);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => fill(byId("notice")), 8000);
}

/**
 * A button that opens a dialog, which may first have to load something.
 * @param {Content} label
 * @param {() => unknown} open
 */
export function opener(label, open, style = "") {
  return h("button", { type: "button", class: style, click: () => launch(open) }, label);
}

let launching = false;

/** @param {() => unknown} open */
export async function launch(open) {
  if (launching) return;
  launching = true;
  try {
    await open();
  } catch (error) {
    notify(messageOf(error));
  } finally {
    launching = false;
  }
}

/**
 * Shows a dialog in place of any other. The focus starts on its title, so that a key
 * which is still held down presses nothing.
 * @param {Content} title
 * @param {Content} body
 * @param {Content} buttons
 */
export function show(title, body, buttons) {
  for (const other of document.querySelectorAll("dialog")) {
    other.close();
    other.remove(); // its close event comes later, and until then two titles would have one ID
  }
  /** @type {HTMLFormElement} */
  const form = h("form", { submit: (event) => event.preventDefault() }, body,
    h("footer", {}, h("button", { type: "button", click: () => dialog.close() }, "Close"), buttons));
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" }, h("h2", { id: "dialog-title", tabindex: "-1", autofocus: true }, title), form);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, form };
}

/**
 * Asks before a change, and makes it once. act is given the form's fields and a request
 * ID, which stays the same while they do, and returns what to tell the person.
 * @param {{title: Content, body: Content, verb: string, danger?: boolean,
 *   act: (fields: Record<string, string>, requestId: string) => Promise<Content>}} change
 */
export function confirm({ title, body, verb, danger, act }) {
  const problem = h("p", { class: "callout bad", role: "alert" });
  const button = h("button", { type: "submit", class: danger ? "danger" : "primary" }, verb);
  const { dialog, form } = show(title, [body, problem], button);
  let busy = false, sent = "", requestId = "";
  form.addEventListener("submit", async () => {
    if (busy) return;
    busy = true;
    button.ariaDisabled = "true";
    fill(problem);
    const fields = Object.fromEntries([...new FormData(form)].map(([key, value]) => [key, String(value)]));
    if (sent !== JSON.stringify(fields)) [sent, requestId] = [JSON.stringify(fields), crypto.randomUUID()];
    try {
      notify(await act(fields, requestId));
      dialog.close();
    } catch (error) {
      const message = [messageOf(error), error instanceof CallError && error.away && "\nThe change may or may not have been made. It is safe to try again."];
      if (dialog.open) fill(problem, message);
      else notify(message);
      busy = false;
      button.ariaDisabled = null;
    }
    requestRefresh();
  });
  return form;
}

/** @param {Content} label @param {HTMLElement} control */
export function field(label, control) {
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/** @param {string} label @param {string} name */
export function noteField(label, name) {
  return field([label, h("span", { class: "muted" }, " (optional)")], h("input", { name, autocomplete: "off" }));
}

/** @param {Content} label @param {string} name */
export function textBox(label, name, text = "") {
  const box = h("textarea", { name, required: true, spellcheck: "false", rows: String(Math.min(14, text.split("\n").length + 2)) });
  box.value = text;
  return field(label, box);
}

/** One of several answers, of which a person must pick one. @param {string} name @param {string} value @param {Content} label @param {Content} [detail] */
export function choice(name, value, label, detail) {
  return h("label", { class: "choice" }, h("input", { type: "radio", name, value, required: true }), h("span", {}, label, detail && h("small", {}, detail)));
}

/** Shows and sends content only while the form's field has this value. @param {HTMLFormElement} form @param {string} name @param {string} value @param {HTMLFieldSetElement} content */
export function onlyFor(form, name, value, content) {
  const update = () => (content.disabled = content.hidden = new FormData(form).get(name) !== value);
  form.addEventListener("change", update);
  update();
}
