// Builds the page. Every string becomes a text node here, and nothing parses HTML.

// Characters that a browser would hide, or that would reorder the text around them. Line breaks, tabs and
// the selector that makes a symbol an emoji are left alone.
const unseen = /((?:(?![\n\t]|(?<=\p{Extended_Pictographic})\uFE0F)[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]){1,64})/gu;

/**
 * Makes an element. A function among the attributes listens for the event of its name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean | ((event: any) => unknown)>} attributes
 * @param {Content[]} content
 */
export function h(tag, attributes = {}, ...content) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  add(element, content);
  return element;
}

/** @param {Element} parent @param {Content} content */
function add(parent, content) {
  if (Array.isArray(content)) {
    for (const part of content) add(parent, part);
  } else if (typeof content === "string") {
    // The parts at odd positions are the runs that the pattern matched.
    for (const [i, part] of content.split(unseen).entries()) {
      if (part) parent.append(i % 2 ? spell(part) : part);
    }
  } else if (content) {
    parent.append(content);
  }
}

/** @param {string} characters */
function spell(characters) {
  const names = [...characters].map((c) => `U+${c.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`);
  return h("span", { class: "unseen", title: "Characters that would not be seen" }, names.join(" "));
}

/**
 * Escapes the same characters in JSON, for a text box, which cannot mark them.
 * @param {string} json
 */
export function escapeUnseen(json) {
  return json.replace(unseen, (run) =>
    run
      .split("")
      .map((c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`)
      .join(""),
  );
}

/** @param {Element} parent @param {Content[]} content */
export function fill(parent, ...content) {
  parent.replaceChildren();
  add(parent, content);
}

/** @typedef {{key: string, state?: unknown, build: () => HTMLElement}} Part */

/** @type {WeakMap<Element, {key: string, state: string}>} */
const built = new WeakMap();

/**
 * Makes these the children of parent. A part is built again only if its state has
 * changed, so that a refresh disturbs neither the focus nor a selection.
 * @param {HTMLElement} parent
 * @param {(Part | false | undefined)[]} parts
 */
export function sync(parent, parts) {
  const old = new Map([...parent.children].map((child) => [built.get(child)?.key, child]));
  const focused = document.activeElement;
  /** @type {HTMLElement | undefined} */
  let refocus;
  const children = parts
    .filter((part) => !!part)
    .map(({ key, state, build }) => {
      const before = old.get(key);
      const now = JSON.stringify(state ?? null);
      if (before && built.get(before)?.state === now) return before;
      const child = build();
      built.set(child, { key, state: now });
      if (before?.contains(focused)) refocus = controls(child).find((c) => before === focused || c.textContent === focused?.textContent);
      return child;
    });
  const kept = new Set(children);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  for (const [i, child] of children.entries()) {
    if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null);
  }
  refocus?.focus({ preventScroll: true });
}

/** @param {HTMLElement} root */
function controls(root) {
  return [root, ...root.querySelectorAll("a"), ...root.querySelectorAll("button")].filter((e) => e.matches("a, button"));
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
