// Keeps the call tree and its changes of the last minute, and adds up the counts of the threads and
// the time that the page shows. The server has merged the call paths and named the functions. Stacks
// can be thousands of frames deep, so trees are arrays, parents first, and nothing here recurses.

import { threadKey, threadLabel } from "./format.js";

/**
 * @typedef {{instructions: number[], calls: number[]}} Counts
 * @typedef {{capture: number, thread: Label, isMerged: boolean, apart: number, together: number}} Slot
 * @typedef {Counts & {time: number, number?: number, slots: number[]}} Change
 * @typedef {{tree: Tree, self: Float64Array, total: Float64Array, calls: Float64Array}} Graph
 */

const LONGEST_SPAN_SECONDS = 60;
const MERGED_FRAME = "[merged]";

/**
 * Numbers the frames that the page has seen. The server numbers its paths anew each time, but a
 * number here means the same frame from one refresh to the next.
 */
class Tree {
  parents = [-1];
  /** @type {Label[]} */
  labels = [{ name: "all", file: "", kind: "group" }];
  /** @type {(Map<Label, number> | undefined)[]} */
  children = [undefined];

  /**
   * @param {number} parent
   * @param {Label} label
   */
  child(parent, label) {
    const siblings = (this.children[parent] ??= new Map());
    let node = siblings.get(label);
    if (node === undefined) {
      node = this.parents.push(parent) - 1;
      this.labels.push(label);
      this.children.push(undefined);
      siblings.set(label, node);
    }
    return node;
  }
}

/** The profiles of some captures over the last minute. */
export class RecentProfiles {
  /** Under its root are both the outermost functions and, for the other view, the threads. */
  #tree = new Tree();
  /** @type {Map<string, Label>} */
  #labels = new Map();
  /**
   * Counts are kept in a slot for each path of each thread. A slot has a node in both views.
   * @type {Slot[]}
   */
  #slots = [];
  /** @type {Map<number, number>} by the node under the thread */
  #slotOf = new Map();
  /** @type {Counts} since the start, by slot */
  #totals = { instructions: [], calls: [] };
  /** @type {Change[]} what each answer added */
  #changes = [];

  /**
   * @param {string} key
   * @param {Label} label
   */
  #intern(key, label) {
    const known = this.#labels.get(key);
    if (known) return Object.assign(known, label); // a thread's name can change
    this.#labels.set(key, label);
    return label;
  }

  /**
   * @param {PageTree} served
   * @returns {{thread: ThreadCounts, slots: number[]}[]} the slot for each of a thread's counts
   */
  #findSlots({ labels, parents, functions, threads }) {
    const tree = this.#tree;
    const known = labels.map((label) => this.#intern(`${label.file}\0${label.name}`, label));
    const together = new Int32Array(parents.length);
    parents.forEach((parent, path) => {
      together[path] = tree.child(parent < 0 ? 0 : together[parent], known[functions[path]]);
    });

    const inThread = new Int32Array(parents.length);
    // Of the threads that had the same IDs in turn, the last gives the name.
    const inTurn = threads.toSorted((a, b) => a.reuse - b.reuse);
    return inTurn.map((thread) => {
      const name = { name: threadLabel(thread), file: thread.capture, kind: "group" };
      const label = this.#intern(threadKey(thread.id, thread), name);
      const root = tree.child(0, label);
      const slots = thread.paths.map((path) => {
        const parent = parents[path] < 0 ? root : inThread[parents[path]];
        const node = (inThread[path] = tree.child(parent, known[functions[path]]));
        let slot = this.#slotOf.get(node);
        if (slot === undefined) {
          const isMerged = thread.tid === null && (thread.cpu ?? null) === null;
          const place = { isMerged, apart: node, together: together[path] };
          slot = this.#slots.push({ capture: thread.id, thread: label, ...place }) - 1;
          this.#totals.instructions.push(0);
          this.#totals.calls.push(0);
          this.#slotOf.set(node, slot);
        }
        return slot;
      });
      return { thread, slots };
    });
  }

  /**
   * What has run since the totals were `before`. A count falls if the daemon has moved it to a merged
   * thread, or under a merged frame. It is not new there, so the two cancel.
   * @param {keyof Counts} column
   * @param {Counts} before
   */
  #gains(column, before) {
    const { labels, parents } = this.#tree;
    const gains = this.#totals[column].map((count, slot) => count - before[column][slot]);
    /** @type {(slot: Slot) => boolean} */
    const isCold = ({ apart }) => labels[parents[apart]].name === MERGED_FRAME;
    /** @type {(slot: Slot) => string} */
    const functionOf = ({ capture, apart }) =>
      `${capture}\0${labels[apart].file}\0${labels[apart].name}`;
    /** @type {[mayGive: (slot: Slot) => boolean, likeness: (slot: Slot) => string][]} */
    const rounds = [
      [({ isMerged }) => isMerged, ({ capture, together }) => `${capture} ${together}`],
      [isCold, (slot) => `${slot.thread.name}\0${functionOf(slot)}`],
      [isCold, functionOf],
    ];
    for (const [mayGive, likeness] of rounds) {
      const fallen = Map.groupBy(
        [...gains.keys()].filter((slot) => gains[slot] < 0),
        (slot) => likeness(this.#slots[slot]),
      );
      this.#slots.forEach((giver, slot) => {
        const alike = gains[slot] > 0 && mayGive(giver) ? fallen.get(likeness(giver)) : undefined;
        while (alike?.length && gains[slot] > 0) {
          const last = alike[alike.length - 1];
          const moved = Math.min(gains[slot], -gains[last]);
          gains[slot] -= moved;
          gains[last] += moved;
          if (gains[last] === 0) alike.pop();
        }
      });
    }
    return gains.map((gain) => Math.max(0, gain));
  }

  /**
   * @param {PageTree | null} served null if there is no capture
   * @param {number} time in seconds
   */
  add(served, time) {
    const totals = this.#totals;
    /** @type {Change} */
    const change = { time, number: served?.number, slots: [], instructions: [], calls: [] };
    /** @type {(slot: number, instructions: number, calls: number) => void} */
    const note = (slot, instructions, calls) => {
      if (instructions === 0 && calls === 0) return;
      change.slots.push(slot);
      change.instructions.push(instructions);
      change.calls.push(calls);
    };
    const found = served ? this.#findSlots(served) : [];
    const whole = new Set(served?.whole);
    // A whole capture's counts replace its earlier ones, and only the difference is kept.
    const before = whole.size > 0 ? structuredClone(totals) : undefined;
    before?.calls.forEach((_, slot) => {
      if (whole.has(this.#slots[slot].capture)) totals.instructions[slot] = totals.calls[slot] = 0;
    });
    for (const { thread, slots } of found) {
      slots.forEach((slot, i) => {
        totals.instructions[slot] += thread.instructions[i];
        totals.calls[slot] += thread.calls[i];
        if (!before) note(slot, thread.instructions[i], thread.calls[i]);
      });
    }
    if (before) {
      const calls = this.#gains("calls", before);
      this.#gains("instructions", before).forEach((gain, slot) => note(slot, gain, calls[slot]));
    }
    this.#changes.push(change);
    while (this.#changes[1]?.time < time - LONGEST_SPAN_SECONDS) this.#changes.shift();
  }

  /**
   * What ran since a time is in the changes after the base, if there is one.
   * @param {number | null} since
   */
  span(since) {
    const base =
      since === null
        ? undefined
        : (this.#changes.findLast(({ time }) => time <= since) ?? this.#changes[0]);
    return { base, latest: this.#changes.at(-1) };
  }

  /**
   * @param {{since: number | null, thread: string | null, byThread: boolean}} view
   * @returns {Graph}
   */
  graph({ since, thread, byThread }) {
    const { base } = this.span(since);
    const changes = base && this.#changes.slice(this.#changes.indexOf(base) + 1);
    const tree = this.#tree;
    const only = thread === null ? null : this.#labels.get(thread);

    /** @param {keyof Counts} column */
    const gather = (column) => {
      const gathered = new Float64Array(tree.parents.length);
      /** @type {(count: number, index: number) => void} */
      const add = (count, index) => {
        const slot = this.#slots[index];
        if (only === null || slot.thread === only)
          gathered[byThread ? slot.apart : slot.together] += count;
      };
      if (!changes) this.#totals[column].forEach(add);
      for (const change of changes ?? []) {
        change[column].forEach((count, i) => add(count, change.slots[i]));
      }
      return gathered;
    };
    const self = gather("instructions");
    const total = self.slice();
    for (let node = total.length - 1; node > 0; node--) total[tree.parents[node]] += total[node];
    return { tree, self, total, calls: gather("calls") };
  }
}

/**
 * Each function's counts, hottest first. A recursive function's total is that of its outermost calls.
 * @param {Graph} graph
 */
export function functionsOf({ tree, self, total, calls }) {
  /** @type {Map<Label, {label: Label, self: number, total: number, calls: number, open: number}>} */
  const rows = new Map();
  // A node's complement marks the end of its subtree.
  const pending = [0];
  for (let entry; (entry = pending.pop()) !== undefined;) {
    const node = entry < 0 ? ~entry : entry;
    const label = tree.labels[node];
    const row = rows.get(label) ?? { label, self: 0, total: 0, calls: 0, open: 0 };
    rows.set(label, row);
    if (entry < 0) {
      row.open--;
      continue;
    }
    if (row.open++ === 0) row.total += total[node];
    row.self += self[node];
    row.calls += calls[node];
    pending.push(~node);
    for (const child of tree.children[node]?.values() ?? []) {
      if (total[child] > 0) pending.push(child);
    }
  }
  return [...rows.values()]
    .filter((row) => row.label.kind !== "group")
    .sort((a, b) => b.self - a.self);
}
