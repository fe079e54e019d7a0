// The list of threads, and the current stack of one.

import { element, find, show, table } from "./dom.js";
import { baseName, brief, exact, place, shareBar, sum, threadKey, threadLabel } from "./format.js";

/** @typedef {{key: string, name: ThreadName, capture: CaptureStatus, instructions: number, stack?: Stack}} Thread */

const MAX_ROWS = 200;

/**
 * The captures' threads, busiest first.
 * @param {CaptureStatus[]} captures
 * @param {Map<number, Stack[]>} stacks by capture id
 */
export function listThreads(captures, stacks) {
  /** @type {Map<string, Thread>} */
  const threads = new Map();
  for (const capture of captures) {
    const { id, threads: names } = capture;
    for (const name of names) {
      // Threads that had the same ID in turn share a row, as they share a tree.
      const key = threadKey(id, name);
      const instructions = name.instructions + (threads.get(key)?.instructions ?? 0);
      threads.set(key, { key, name, capture, instructions });
    }
    for (const stack of stacks.get(id) ?? []) {
      const thread = threads.get(threadKey(id, stack));
      if (thread) thread.stack = stack;
    }
  }
  return [...threads.values()].sort((a, b) => b.instructions - a.instructions);
}

/**
 * The threads whose stacks are shown, or undefined to ask for all. A filter cannot name a thread that
 * has only a CPU.
 * @param {Thread[]} threads
 * @param {Thread | undefined} chosen
 */
export function shownTids(threads, chosen) {
  const names = [...threads.slice(0, MAX_ROWS), ...(chosen ? [chosen] : [])].map(
    ({ name }) => name,
  );
  if (
    threads.length <= MAX_ROWS ||
    names.some(({ tid, cpu = null }) => tid === null && cpu !== null)
  )
    return undefined;
  return names.flatMap(({ tid }) => tid ?? []);
}

/** @param {Thread | undefined} thread */
function describeStack(thread) {
  if (!thread) return [element("p", "empty", "Choose a thread to follow its stack.")];
  const { stack } = thread;
  const state = stack?.exited ? "as it exited" : "at its last traced instruction";
  const title = element(
    "div",
    "toolbar",
    element("h3", "", threadLabel(thread.name)),
    element("span", "faint", state),
  );
  if (!stack)
    return [title, element("p", "empty", "The daemon has no stack to give for this thread.")];
  const frames = stack.callchain.map(({ sym, symoff, ip, dso }) =>
    element(
      "li",
      "code",
      element("span", "", place(sym, symoff, ip)),
      element("span", "faint", baseName(dso)),
    ),
  );
  if (!stack.rooted) frames.push(element("li", "faint", "… callers not traced"));
  return [title, element("ol", "", ...frames)];
}

/**
 * @param {Thread[]} threads
 * @param {string | null} chosen a thread's key
 */
export function showThreads(threads, chosen) {
  const whole = sum(threads, (thread) => thread.instructions);
  const rows = threads.slice(0, MAX_ROWS).map(({ key, name, capture, instructions, stack }) => {
    const top = stack?.callchain[0];
    const where = top?.sym ?? (top?.dso ? `[${baseName(top.dso)}]` : (top?.ip ?? ""));
    const now = stack?.exited ? element("span", "faint", "exited") : where;
    const cells = [
      threadLabel(name),
      capture.capture,
      shareBar(instructions, whole),
      brief(instructions),
      now,
    ];
    return { key, current: key === chosen, cells };
  });
  const content = [
    rows.length
      ? table(
          [
            ["Thread"],
            ["Capture", "faint"],
            ["Share"],
            ["Instructions", "number"],
            ["Now in", "code wide"],
          ],
          rows,
        )
      : element("p", "empty", "No thread has been traced yet."),
  ];
  if (threads.length > MAX_ROWS) {
    content.push(
      element("p", "empty", `These are the busiest of ${exact(threads.length)} threads.`),
    );
  }
  show(find("thread-list", HTMLElement), ...content);
  show(find("stack", HTMLElement), ...describeStack(threads.find(({ key }) => key === chosen)));
}
