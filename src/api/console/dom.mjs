// Builds and updates elements. A string always becomes a text node, so nothing is parsed as markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | (() => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] A function is the click handler.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Makes `parent` hold `children`, but reuses the nodes that it has, so that a refresh keeps the focus,
 * the selection and whatever is unfolded. An element with a `data-key` only ever stands for that key.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function render(parent, ...children) {
  const wanted = pair(parent, children).map(([old, fresh]) => {
    if (old && update(old, fresh)) render(old, [...fresh.childNodes]);
    return old ?? fresh;
  });
  const kept = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Like `render`, but the children of `parent`, and of any list of keyed elements within, stay as they
 * stand. One that is new is left out, and one that is gone is dimmed, with its buttons disabled.
 * @param {Node} parent
 * @param {Child[]} children
 * @returns {boolean} Whether it now shows what `render` would.
 */
export function revise(parent, ...children) {
  const present = [...parent.childNodes];
  const pairs = pair(parent, children);
  let isWhole = pairs.length === present.length && pairs.every(([old], index) => old === present[index]);
  for (const [old, fresh] of pairs) {
    if (!old || !update(old, fresh)) continue;
    if (hasKeys(old) || hasKeys(fresh)) isWhole = revise(old, [...fresh.childNodes]) && isWhole;
    else render(old, [...fresh.childNodes]);
  }
  const kept = new Set(pairs.map(([old]) => old));
  for (const gone of present.filter((node) => !kept.has(node)).filter(isElement)) {
    gone.classList.add("stale");
    for (const part of [gone, ...gone.querySelectorAll("button")]) if (part instanceof HTMLButtonElement) part.disabled = true;
  }
  return isWhole;
}

/**
 * Each of `children`, after the node of `parent` that can stand for it.
 * @param {Node} parent @param {Child[]} children
 * @returns {[Node | null, Node][]}
 */
function pair(parent, children) {
  const present = [...parent.childNodes];
  const keyed = new Map(present.map((node) => [keyOf(node), node]));
  const loose = present.filter((node) => keyOf(node) === null);
  return nodes(children).map((fresh) => {
    const key = keyOf(fresh);
    const old = key === null ? loose.shift() : keyed.get(key);
    keyed.delete(key);
    return [old?.nodeName === fresh.nodeName ? old : null, fresh];
  });
}

/**
 * Copies all but the children, and says whether there can be any.
 * @param {Node} old @param {Node} fresh
 */
function update(old, fresh) {
  if (!isElement(old) || !isElement(fresh)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return false;
  }
  for (const name of old.getAttributeNames()) {
    // A fold's state and a pinned size are no part of a drawing.
    if (name !== "open" && name !== "style" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  return true;
}

/**
 * @template {HTMLElement | SVGElement} Made
 * @param {Made} element @param {Attributes} attributes @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.onclick = () => void value();
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  return children
    .flat()
    .filter((child) => child !== false && child != null && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/** @param {Node} node */
function isElement(node) {
  return node instanceof HTMLElement || node instanceof SVGElement;
}

/** @param {Node} node */
function keyOf(node) {
  return isElement(node) ? node.getAttribute("data-key") : null;
}

/** @param {Node} node */
function hasKeys(node) {
  return isElement(node) && node.querySelector("[data-key]") !== null;
}
