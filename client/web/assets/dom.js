// Builds elements. Strings always become text nodes, so no name is ever parsed as HTML.

/** @typedef {Node | string} Content */

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page lacks #${id}`);
  return found;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {Content[]} children
 */
export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * Makes the parent's children look like these. It keeps the nodes that are there where it can, so
 * that a refresh does not cost the user a click, the focus or a selection.
 * @param {Node} parent
 * @param {Node[]} children
 */
export function show(parent, ...children) {
  children.forEach((wanted, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.appendChild(wanted);
    else if (present.nodeName !== wanted.nodeName) parent.replaceChild(wanted, present);
    else if (present instanceof Element && wanted instanceof Element) reshape(present, wanted);
    else if (present.nodeValue !== wanted.nodeValue) present.nodeValue = wanted.nodeValue;
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/**
 * @param {Element} present
 * @param {Element} wanted
 */
function reshape(present, wanted) {
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) === value) continue;
    // The content security policy forbids setting style as an attribute.
    if (name === "style" && present instanceof HTMLElement) present.style.cssText = value;
    else present.setAttribute(name, value);
  }
  show(present, ...wanted.childNodes);
}

/**
 * Calls back with the data-key of whatever inside the container is clicked, or entered by key.
 * @param {HTMLElement} container
 * @param {(key: string) => void} choose
 */
export function onChoice(container, choose) {
  /** @param {Event} event */
  const handle = ({ target }) => {
    const key = target instanceof Element && target.closest("[data-key]")?.getAttribute("data-key");
    if (typeof key === "string") choose(key);
  };
  container.addEventListener("click", handle);
  container.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !(event.target instanceof HTMLButtonElement)) handle(event);
  });
}

/**
 * @param {[title: string, className?: string][]} columns
 * @param {{cells: Content[], key?: string, current?: boolean}[]} rows those with a key can be chosen
 */
export function table(columns, rows) {
  const titles = columns.map(([title, className = ""]) =>
    element("th", className.includes("number") ? "number" : "", title),
  );
  const body = rows.map(({ cells, key, current }) => {
    const row = element("tr", "", ...cells.map((cell, i) => element("td", columns[i][1], cell)));
    if (key !== undefined) {
      row.dataset.key = key;
      row.tabIndex = 0;
      row.setAttribute("aria-current", String(Boolean(current)));
    }
    return row;
  });
  const head = element("thead", "", element("tr", "", ...titles));
  return element("table", "", head, element("tbody", "", ...body));
}
