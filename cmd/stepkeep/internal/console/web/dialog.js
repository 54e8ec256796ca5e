// Dialogs. Every change goes through one, whose content no refresh can move or replace.
import { CallError, messageOf } from "./api.js";
import { byId, fill, h } from "./dom.js";

/** Asks for the current view to be refreshed at once. */
export function requestRefresh() {
  dispatchEvent(new Event("refresh"));
}

// Ignore the second half of a double click, which lands on whatever the first half has opened or uncovered.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof Element) || !event.target.closest("a, button:not(.pager *), .choice")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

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
    other.remove(); // Its close event comes later, and until then two titles would have one ID.
  }
  /** @type {HTMLFormElement} */
  const form = h(
    "form",
    { submit: (event) => event.preventDefault() },
    body,
    h("footer", {}, h("button", { type: "button", click: () => dialog.close() }, "Close"), buttons),
  );
  const dialog = h(
    "dialog",
    { "aria-labelledby": "dialog-title" },
    h("h2", { id: "dialog-title", tabindex: "-1", autofocus: true }, title),
    form,
  );
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, form };
}

/**
 * Asks for confirmation, and then makes a change once. The function act gets the form's fields and a
 * request ID, and returns what to tell the person. The ID stays the same as long as the fields do.
 * @param {{title: Content, body: Content, verb: string, danger?: boolean,
 *   act: (fields: Record<string, string>, requestId: string) => Promise<Content>}} change
 */
export function confirm({ title, body, verb, danger, act }) {
  const problem = h("p", { class: "callout bad", role: "alert" });
  const button = h("button", { type: "submit", class: danger ? "danger" : "primary" }, verb);
  const { dialog, form } = show(title, [body, problem], button);
  let busy = false;
  let sent = "";
  let requestId = "";
  form.addEventListener("submit", async () => {
    if (busy) return;
    busy = true;
    button.ariaDisabled = "true";
    fill(problem);
    const fields = Object.fromEntries([...new FormData(form)].map(([key, value]) => [key, String(value)]));
    if (sent !== JSON.stringify(fields)) {
      sent = JSON.stringify(fields);
      requestId = crypto.randomUUID();
    }
    try {
      const outcome = await act(fields, requestId);
      notify(outcome);
      dialog.close();
    } catch (error) {
      const unanswered = error instanceof CallError && error.unanswered;
      const message = [messageOf(error), unanswered && "\nThe change may or may not have been made. It is safe to try again."];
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

/**
 * One of several answers, of which a person must pick one.
 * @param {string} name
 * @param {string} value
 * @param {Content} label
 * @param {Content} [detail]
 */
export function choice(name, value, label, detail) {
  return h(
    "label",
    { class: "choice" },
    h("input", { type: "radio", name, value, required: true }),
    h("span", {}, label, detail && h("small", {}, detail)),
  );
}

/**
 * Shows and sends content only while the form's field has this value.
 * @param {HTMLFormElement} form
 * @param {string} name
 * @param {string} value
 * @param {HTMLFieldSetElement} content
 */
export function onlyFor(form, name, value, content) {
  const update = () => {
    const chosen = new FormData(form).get(name) === value;
    content.hidden = !chosen;
    content.disabled = !chosen;
  };
  form.addEventListener("change", update);
  update();
}
