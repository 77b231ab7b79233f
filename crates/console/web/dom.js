// Strings only ever become text nodes here, so data cannot turn into markup.

/** @typedef {Record<string, string | boolean | undefined>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  setAttributes(element, attributes);
  element.append(...children);
  return element;
}

/** @param {string} tag @param {Attributes} attributes @param {Node[]} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(element, attributes);
  element.append(...children);
  return element;
}

/** @param {Element} element @param {Attributes} attributes `false` and `undefined` remove one. */
export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "string") element.setAttribute(name, value);
    else element.toggleAttribute(name, value === true);
  }
}

/**
 * Leaves equal text alone, so that a selection survives a refresh.
 * @param {Element} element @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {string} text @param {Attributes} attributes @param {() => void} action */
export function button(text, attributes, action) {
  const element = h("button", { type: "button", ...attributes }, text);
  element.addEventListener("click", action);
  return element;
}

/** @template {Element} T @param {string} id @param {new () => T} type */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`the page lacks #${id}`);
}

/** @template T @typedef {{ element: HTMLElement, update?: (item: T) => void }} View */

/**
 * Keeps `parent`'s children in step with a list. An item keeps its element, and with it the focus.
 * @template T
 * @param {HTMLElement} parent
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => View<T>} create
 * @returns {(items: T[]) => void}
 */
export function keyedList(parent, keyOf, create) {
  /** @type {Map<string, View<T>>} */
  let views = new Map();
  return (items) => {
    const focused = document.activeElement;
    const previous = views;
    views = new Map();
    for (const item of items) {
      const key = keyOf(item);
      const view = previous.get(key) ?? create(item);
      view.update?.(item);
      views.set(key, view);
    }
    for (const [key, view] of previous) if (!views.has(key)) view.element.remove();
    let next = parent.firstElementChild;
    for (const { element } of views.values()) {
      if (element === next) next = next.nextElementSibling;
      else parent.insertBefore(element, next);
    }
    if (focused instanceof HTMLElement && focused !== document.activeElement) {
      focused.focus({ preventScroll: true });
    }
  };
}
