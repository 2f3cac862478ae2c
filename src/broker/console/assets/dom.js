// Builds elements, and brings the page in line with newly built ones. Strings only ever become text nodes or
// attribute values, so nothing that a client wrote can become markup.

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Props */

const SVG_TAGS = new Set(["svg", "path", "line"]);
const EVENTS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown", "onpointermove", "onpointerleave", "onblur"];

/**
 * @param {string} name A tag and its classes, as in `td.number`.
 * @param {Props} [props] Attributes, and handlers of EVENTS. `data-key` names an element across redraws.
 * @param {...Child} children
 */
export function h(name, props = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [key, value] of Object.entries(props)) {
    if (typeof value === "function") Reflect.set(element, key, value);
    else if (value !== false && value != null) set(element, key, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {Child[]} children */
function nodes(children) {
  const present = children.flat(2).filter((child) => child != null && child !== false && child !== "");
  return present.map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/** @param {HTMLElement | SVGElement} element @param {string} key @param {string} value */
function set(element, key, value) {
  // The content policy forbids the attribute, but not the object behind it.
  if (key === "style") element.style.cssText = value;
  else element.setAttribute(key, value);
}

/**
 * Changes only what differs, so that focus, selections and scroll positions outlast a refresh.
 * @param {Element} parent
 * @param {Child} children
 */
export function patch(parent, children) {
  const focused = document.activeElement;
  patchChildren(parent, nodes([children]));
  // Moving a row takes the focus from it.
  if (focused instanceof HTMLElement && focused.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** @param {Element} parent @param {Node[]} wanted */
function patchChildren(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  /** @type {Map<string | null, ChildNode>} */
  const keyed = new Map();
  for (const old of [...parent.childNodes].filter((node) => keyOf(node) !== null)) {
    if (keys.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  let next = parent.firstChild;
  for (const node of wanted) {
    const old = keyOf(node) === null ? next : keyed.get(keyOf(node));
    keyed.delete(keyOf(node));
    if (old?.nodeName !== node.nodeName || keyOf(old) !== keyOf(node)) {
      parent.insertBefore(node, next);
      continue;
    }
    if (old === next) next = old.nextSibling;
    else parent.insertBefore(old, next);
    update(old, node);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (!(old instanceof HTMLElement || old instanceof SVGElement) || !(fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old instanceof HTMLInputElement && old !== document.activeElement) {
    const value = fresh.getAttribute("value") ?? "";
    if (value !== old.defaultValue) old.value = value;
  }
  const choice = fresh instanceof HTMLSelectElement ? fresh.value : null;
  for (const key of old.getAttributeNames()) if (!fresh.hasAttribute(key)) old.removeAttribute(key);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) set(old, name, value);
  for (const event of EVENTS) Reflect.set(old, event, Reflect.get(fresh, event));
  patchChildren(old, [...fresh.childNodes]);
  if (old instanceof HTMLSelectElement && choice !== null && old !== document.activeElement) old.value = choice;
}
