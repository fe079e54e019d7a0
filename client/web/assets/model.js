// What the page knows of the daemon, and how it is kept fresh.

import { RequestError, getCaptures, getChanges, getSettings, getStacks } from "./api.js";
import { sum } from "./format.js";
import { RecentProfiles } from "./profile.js";
import { Rates, captureKey } from "./rates.js";

/** A daemon that takes longer over a status is not called live. */
const PATIENCE_MILLISECONDS = 3000;

const seconds = () => performance.now() / 1000;

/** @param {() => Promise<void>} work */
async function failureOf(work) {
  try {
    await work();
    return undefined;
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    // A capture that has just been dropped will be gone from the next status.
    return error.status === 404 ? undefined : error;
  }
}

export class Model {
  /** @type {CaptureStatus[]} */
  captures = [];
  /** @type {Map<number, Stack[]>} */
  stacks = new Map();
  /** @type {string | null} */
  socket = null;
  rates = new Rates();
  profiles = new RecentProfiles();
  /** When the daemon was last heard from, in seconds. */
  time = 0;
  isLoading = true;

  #chosenKey = "";
  /** @type {Map<string, string>} each shown capture's counts, as of its last profile */
  #profiled = new Map();
  /** @type {number | undefined} of the server's last answer about the profile */
  #answer;
  /** How many threads the daemon had merged when the page last had the whole profile. */
  #merged = 0;
  #stacked = "";
  /** @type {RequestError | undefined} */
  #statusFailure;
  /** @type {RequestError | undefined} */
  #detailsFailure;

  /** The one capture that is shown, if it is not all. */
  get chosen() {
    return this.captures.find((status) => captureKey(status) === this.#chosenKey);
  }

  get shown() {
    const { chosen } = this;
    return chosen ? [chosen] : this.captures;
  }

  /** @param {string} key a capture's, or "" for all */
  choose(key) {
    if (key === this.#chosenKey) return;
    this.#chosenKey = key;
    this.#forgetProfile();
  }

  #forgetProfile() {
    this.profiles = new RecentProfiles();
    this.#profiled = new Map();
    this.isLoading = true;
  }

  get failure() {
    return this.#statusFailure ?? this.#detailsFailure;
  }

  /**
   * Cheap, however large the profile is.
   * @param {() => void} onOverdue is called if `failure` changes while the answer is awaited
   */
  async refreshStatus(onOverdue) {
    const overdue = setTimeout(() => {
      this.#statusFailure = new RequestError(504, "no answer yet");
      onOverdue();
    }, PATIENCE_MILLISECONDS);
    this.#statusFailure = await failureOf(async () => {
      if (!this.time || this.#statusFailure) this.socket = (await getSettings()).socket;
      this.captures = await getCaptures();
      if (this.#statusFailure) this.rates = new Rates();
      this.time = seconds();
      this.rates.add(this.captures, this.time);
    });
    clearTimeout(overdue);
  }

  /** @param {{withStacks: boolean, tids?: number[], showsMerged: boolean}} needs */
  async refreshDetails({ withStacks, tids, showsMerged }) {
    if (this.#statusFailure) return;
    this.#detailsFailure = await failureOf(async () => {
      await this.#refreshProfile(showsMerged);
      if (withStacks) await this.#refreshStacks(tids);
    });
  }

  /** Threads' counts follow replay, which runs behind the capture's own. */
  #progress() {
    return new Map(
      this.shown.map((status) => [
        captureKey(status),
        `${status.state} ${status.instructions} ${sum(status.threads, (thread) => thread.instructions)}`,
      ]),
    );
  }

  /**
   * The page keeps counts under the thread that ran them. So to show the threads that the daemon has
   * merged as one, it needs the whole profile again.
   * @param {boolean} showsMerged
   */
  async #refreshProfile(showsMerged) {
    const progress = this.#progress();
    if ([...this.#profiled.keys()].some((key) => !progress.has(key))) this.#forgetProfile();
    // All of a capture that starts later is then known to be recent.
    if (progress.size === 0) {
      this.profiles.add(null, this.time);
      return;
    }
    const { profiles, shown, time } = this;
    const merged = sum(shown, ({ limits }) => limits.exited_threads ?? 0);
    const whole = this.#profiled.size === 0 || (showsMerged && merged !== this.#merged);
    if (!whole && [...progress].every(([key, counts]) => this.#profiled.get(key) === counts))
      return;
    const served = await getChanges(shown, this.#answer, whole);
    this.#answer = served.number;
    if (profiles !== this.profiles) return; // the user has chosen another capture meanwhile
    profiles.add(served, time);
    if (whole) this.#merged = merged;
    this.#profiled = progress;
    this.isLoading = false;
  }

  /** @param {number[]} [tids] */
  async #refreshStacks(tids) {
    const progress = JSON.stringify([...this.#progress(), tids]);
    if (progress === this.#stacked) return;
    const stacks = this.shown.length > 0 ? await getStacks(this.shown, tids) : [];
    this.stacks = Map.groupBy(stacks, (stack) => stack.id);
    this.#stacked = progress;
  }
}
