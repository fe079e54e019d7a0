// Ties the controls to the model, and the model to the panels.
//
// The page asks for the status twice a second, and for what is new in the call tree whenever a
// capture that it shows has grown. A page that is paused or hidden asks for nothing.

import { address, byIds } from "./api.js";
import { showCaptures, showTotals } from "./captures.js";
import { find, onChoice } from "./dom.js";
import { Flame } from "./flame.js";
import { threadIdentity, threadLabel } from "./format.js";
import { showFunctions } from "./functions.js";
import { showHealth } from "./health.js";
import { Model } from "./model.js";
import { explainEmptyGraph, showNotices } from "./notices.js";
import { captureKey } from "./rates.js";
import { Samples } from "./samples.js";
import { listThreads, showThreads, shownTids } from "./threads.js";

/** @import { Thread } from "./threads.js" */

const REFRESH_MILLISECONDS = 500;
/** After a slow profile the next waits this many times as long, to leave the daemon to its work. */
const REST_FACTOR = 4;

const model = new Model();
const flame = new Flame();
const samples = new Samples();
const span = find("window", HTMLSelectElement);
const byThread = find("by-thread", HTMLInputElement);
const pause = find("pause", HTMLButtonElement);
const threadChip = find("thread-chip", HTMLButtonElement);
const search = find("search", HTMLInputElement);
const tabs = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[role=tab]"));

let tab = "threads";
/** @type {Thread | undefined} the one that is chosen, as it was last seen */
let thread;
let isPaused = false;
/** Ends the rest between two refreshes. */
let wake = () => {};
let isFetchingDetails = false;
/** When the profile may be fetched again. */
let detailsDue = 0;

function renderStatus() {
  const { captures, chosen, shown, rates, failure, socket } = model;
  showNotices({ failure, socket, isPaused, hasData: captures.length > 0 });
  showTotals(shown, rates);
  showCaptures(captures, chosen, rates);
  document.title = chosen ? `${chosen.capture} – auxtrace` : "auxtrace";
}

/**
 * A span of time, or a paused page, is downloaded from the very profiles that are drawn. Otherwise
 * the server asks for a new one, which has source lines.
 * @param {number | null} since
 * @param {boolean} isEmpty
 */
function offerDownload(since, isEmpty) {
  const { base, latest } = model.profiles.span(since);
  const identity = thread && threadIdentity(thread.name);
  const numbers = { since: base?.number?.toString(), until: latest?.number?.toString() };
  const download = find("download", HTMLAnchorElement);
  download.href = address("api/pprof", {
    ...byIds(thread ? [thread.capture] : model.shown),
    thread: JSON.stringify(identity),
    ...(since !== null || isPaused ? numbers : {}),
  });
  download.hidden = isEmpty || Boolean(model.failure);
}

function render() {
  const { chosen, shown, isLoading } = model;
  renderStatus();
  const threads = listThreads(shown, model.stacks);
  // A thread that has left the list is no longer chosen, even if its like appears.
  const former = thread;
  thread = threads.find(
    ({ key, capture }) => key === former?.key && captureKey(capture) === captureKey(former.capture),
  );
  threadChip.hidden = !thread;
  threadChip.textContent = thread ? `✕ ${threadLabel(thread.name)}` : "";

  const seconds = Number(span.value);
  const since = seconds ? model.time - seconds : null;
  const graph = model.profiles.graph({
    since,
    thread: thread?.key ?? null,
    byThread: byThread.checked,
  });
  offerDownload(since, graph.total[0] === 0);
  flame.update(graph);
  explainEmptyGraph(shown, { isEmpty: graph.total[0] === 0, isLoading, seconds });

  for (const button of tabs) {
    button.setAttribute("aria-selected", String(button.dataset.tab === tab));
    find(button.dataset.tab ?? "", HTMLElement).hidden = button.dataset.tab !== tab;
  }
  if (tab === "threads") showThreads(threads, thread?.key ?? null);
  if (tab === "functions") showFunctions(graph);
  if (tab === "health") showHealth(shown);
  const scope = { capture: thread?.capture ?? chosen, thread: thread?.name };
  samples.follow(tab === "samples" && !isPaused && !document.hidden ? scope : null);
}

function renderAndRefresh() {
  render();
  detailsDue = 0;
  wake();
}

/** @param {string | null} key */
function chooseThread(key) {
  const listed = listThreads(model.shown, model.stacks);
  thread = key === thread?.key ? undefined : listed.find((each) => each.key === key);
  render();
}

function togglePause() {
  isPaused = !isPaused;
  pause.setAttribute("aria-pressed", String(isPaused));
  pause.textContent = isPaused ? "Resume" : "Pause";
  renderAndRefresh();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    if (search.value) flame.search("");
    else flame.zoom(0);
    search.blur();
  } else if (event.target instanceof Element && event.target.matches("input, select")) {
    return;
  } else if (event.key === "/") {
    event.preventDefault();
    search.select();
  } else if (event.key === "p") {
    togglePause();
  }
}

onChoice(find("captures", HTMLElement), (key) => {
  model.choose(key);
  if (isPaused) togglePause();
  else renderAndRefresh();
});
onChoice(find("thread-list", HTMLElement), chooseThread);
onChoice(find("functions", HTMLElement), (name) => flame.search(`"${name}"`));
threadChip.addEventListener("click", () => chooseThread(null));
pause.addEventListener("click", togglePause);
span.addEventListener("change", render);
byThread.addEventListener("change", render);
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", renderAndRefresh);
for (const button of tabs) {
  button.addEventListener("click", () => {
    tab = button.dataset.tab ?? tab;
    renderAndRefresh();
  });
}

async function refreshDetails() {
  const start = performance.now();
  if (model.isLoading) render();
  isFetchingDetails = true;
  await model.refreshDetails({
    withStacks: tab === "threads",
    tids: shownTids(listThreads(model.shown, model.stacks), thread),
    showsMerged: thread?.name.tid === null && (thread.name.cpu ?? null) === null,
  });
  isFetchingDetails = false;
  render();
  const end = performance.now();
  detailsDue = model.isLoading ? 0 : end + REST_FACTOR * (end - start);
}

/** It does not wait for a profile, so that the status stays true however long that takes. */
async function refresh() {
  await model.refreshStatus(renderStatus);
  renderStatus();
  if (!isFetchingDetails && (performance.now() >= detailsDue || model.failure)) refreshDetails();
}

async function keepFresh() {
  for (;;) {
    if (!isPaused && !document.hidden) await refresh();
    await new Promise((resolve) => {
      wake = () => resolve(undefined);
      setTimeout(wake, REFRESH_MILLISECONDS);
    });
  }
}

keepFresh();
