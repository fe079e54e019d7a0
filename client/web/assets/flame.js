// The flame graph: callers above callees, each as wide as the instructions that ran under it. A
// frame keeps its element between refreshes, so it slides to its new place.

import { element, find, onChoice, show } from "./dom.js";
import { counted, exact, percent } from "./format.js";

/** @import { Graph } from "./profile.js" */
/** @typedef {{node: number, row: number, left: number, width: number}} Box */

const ROW_PIXELS = 19;
const NARROWEST_PIXELS = 2;
const NARROWEST_NAMED_PIXELS = 28;
const MAX_ROWS = 128;
const MAX_ANCESTORS = 32;
const MAX_ANIMATED_FRAMES = 1500;

/**
 * A number from 0 to 1 that depends only on the name.
 * @param {string} name
 */
function shadeOf(name) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = Math.imul(hash + name.charCodeAt(i), 0x9e3779b1);
  return (hash >>> 24) / 255;
}

/**
 * Part of a name in any case or, in double quotes, a whole name.
 * @param {string} query
 * @returns {(label: Label) => boolean}
 */
function matcher(query) {
  const whole = /^"(.+)"$/s.exec(query)?.[1];
  const part = query.toLowerCase();
  return ({ name, kind }) =>
    kind !== "group" && (whole ? name === whole : name.toLowerCase().includes(part));
}

/**
 * The frames to draw with `focus` at full width. Places are fractions of that width.
 * @param {Graph} graph
 * @param {number} focus
 * @param {number} narrowest
 */
function layOut({ tree, total }, focus, narrowest) {
  const ancestors = [];
  for (let node = focus; node > 0;) ancestors.push((node = tree.parents[node]));
  ancestors.reverse().splice(1, ancestors.length - MAX_ANCESTORS);
  /** @type {Box[]} */
  const boxes = [...ancestors, focus].map((node, row) => ({ node, row, left: 0, width: 1 }));
  const lastRow = ancestors.length + MAX_ROWS;

  for (let i = ancestors.length; i < boxes.length && boxes[i].row < lastRow; i++) {
    const children = [...(tree.children[boxes[i].node]?.values() ?? [])];
    children.sort((a, b) => (tree.labels[a].name < tree.labels[b].name ? -1 : 1));
    let left = boxes[i].left;
    for (const node of children) {
      const width = total[node] / total[focus];
      if (width >= narrowest) boxes.push({ node, row: boxes[i].row + 1, left, width });
      left += width;
    }
  }
  return { boxes, focusRow: ancestors.length, lastRow };
}

export class Flame {
  #canvas = find("flame", HTMLElement);
  #tooltip = find("tooltip", HTMLElement);
  #reset = find("reset-zoom", HTMLButtonElement);
  #search = find("search", HTMLInputElement);
  /** @type {Graph | undefined} */
  #graph;
  /** @type {Map<number, HTMLElement>} */
  #frames = new Map();
  #focus = 0;
  /** @type {{x: number, y: number} | undefined} */
  #pointer;

  constructor() {
    onChoice(this.#canvas, (key) => this.zoom(Number(key)));
    this.#reset.addEventListener("click", () => this.zoom(0));
    this.#search.addEventListener("input", () => this.#draw());
    this.#canvas.addEventListener("mousemove", (event) => {
      this.#pointer = { x: event.clientX, y: event.clientY };
      this.#explain();
    });
    this.#canvas.addEventListener("mouseleave", () => {
      this.#pointer = undefined;
      this.#explain();
    });
    window.addEventListener("resize", () => this.#draw());
  }

  /** @param {Graph} graph */
  update(graph) {
    if (graph.tree !== this.#graph?.tree) {
      this.#focus = 0;
      this.#frames.clear();
      this.#canvas.replaceChildren();
    }
    this.#graph = graph;
    this.#draw();
  }

  /** @param {number} node */
  zoom(node) {
    this.#focus = node;
    this.#draw();
    this.#frames.get(node)?.scrollIntoView({ block: "nearest" });
  }

  /** @param {string} query */
  search(query) {
    this.#search.value = query;
    this.#draw();
  }

  #draw() {
    const graph = this.#graph;
    if (!graph) return;
    let focus = this.#focus;
    while (focus > 0 && !graph.total[focus]) focus = graph.tree.parents[focus];
    const pixels = Math.max(this.#canvas.clientWidth, 1);
    const layout = layOut(graph, focus, NARROWEST_PIXELS / pixels);
    const boxes = graph.total[0] > 0 ? layout.boxes : [];
    const matches = this.#findMatches(graph);

    const former = this.#frames;
    this.#frames = new Map();
    for (const { node, row, left, width } of boxes) {
      const { name, kind } = graph.tree.labels[node];
      const frame = former.get(node) ?? this.#addFrame(node, name);
      former.delete(node);
      this.#frames.set(node, frame);
      const isNamed = width * pixels >= NARROWEST_NAMED_PIXELS;
      const text = node === 0 ? `all: ${counted(graph.total[0], "instruction")}` : name;
      if (frame.textContent !== (isNamed ? text : "")) frame.textContent = isNamed ? text : "";
      if (isNamed) frame.tabIndex = 0;
      else frame.removeAttribute("tabindex");
      frame.className = `frame ${kind}`;
      frame.classList.toggle("ancestor", row < layout.focusRow);
      frame.classList.toggle("match", matches[node] === 1);
      frame.classList.toggle(
        "deeper",
        row === layout.lastRow && graph.self[node] < graph.total[node],
      );
      frame.style.top = `${row * ROW_PIXELS}px`;
      frame.style.left = `${100 * left}%`;
      frame.style.width = `${100 * width}%`;
    }
    for (const frame of former.values()) frame.remove();
    this.#canvas.style.height = `${((boxes.at(-1)?.row ?? -1) + 1) * ROW_PIXELS}px`;
    this.#canvas.classList.toggle("crowded", boxes.length > MAX_ANIMATED_FRAMES);
    this.#reset.hidden = this.#focus === 0;
    this.#explain();
  }

  /**
   * @param {number} node
   * @param {string} name
   */
  #addFrame(node, name) {
    const frame = element("div");
    frame.dataset.key = String(node);
    frame.setAttribute("role", "button");
    frame.style.setProperty("--shade", shadeOf(name).toFixed(2));
    return this.#canvas.appendChild(frame);
  }

  /**
   * Marks the nodes that the search finds, drawn or not, and says how much ran under them.
   * @param {Graph} graph
   */
  #findMatches({ tree, total }) {
    const query = this.#search.value.trim();
    const matches = new Uint8Array(total.length);
    let summary = "Click a frame to zoom";
    if (query) {
      const isMatch = matcher(query);
      const isCounted = new Uint8Array(total.length);
      const found = new Set();
      let instructions = 0;
      for (let node = 1; node < total.length; node++) {
        isCounted[node] = isCounted[tree.parents[node]];
        if (!total[node] || !isMatch(tree.labels[node])) continue;
        if (!isCounted[node]) instructions += total[node];
        matches[node] = isCounted[node] = 1;
        found.add(tree.labels[node]);
      }
      summary = found.size
        ? `${counted(found.size, "function")} found: ${percent(instructions, total[0])} of all instructions`
        : "No function matches";
    }
    this.#canvas.classList.toggle("searching", query !== "");
    show(find("matches", HTMLElement), new Text(summary));
    return matches;
  }

  #explain() {
    const pointer = this.#pointer;
    const under = pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(".frame");
    this.#tooltip.hidden = !under;
    if (!pointer || !under || !this.#graph) return;
    const { tree, self, total, calls } = this.#graph;
    const node = Number(under.getAttribute("data-key"));
    const { name, file, kind } = tree.labels[node];
    const lines = [
      element("strong", "code", name),
      element("div", "faint", file),
      element(
        "div",
        "",
        `${counted(total[node], "instruction")}, ${percent(total[node], total[0])}`,
      ),
    ];
    if (kind !== "group") {
      const own = `${exact(self[node])} of its own, ${counted(calls[node], "call")}`;
      lines.push(element("div", "", own));
    }
    show(this.#tooltip, ...lines);
    const { offsetWidth, offsetHeight, style } = this.#tooltip;
    style.left = `${Math.max(0, Math.min(pointer.x + 14, innerWidth - offsetWidth - 8))}px`;
    style.top = `${Math.max(0, Math.min(pointer.y + 18, innerHeight - offsetHeight - 8))}px`;
  }
}
