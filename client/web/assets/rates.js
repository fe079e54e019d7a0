// Each capture's decoding rate over the last minute, from its counters.

const SPAN_SECONDS = 60;
const SMOOTHING_SECONDS = 2;

/** @typedef {{time: number, instructions: number, bytes: number}} Reading */

/**
 * Ids start again with the daemon.
 * @param {CaptureStatus} status
 */
export const captureKey = ({ id, opened, capture }) => `${id}/${opened}/${capture}`;

export class Rates {
  /** @type {Map<string, {counters: Reading[], rates: Reading[]}>} */
  #captures = new Map();
  /** @type {number | undefined} */
  #lastTime;

  /**
   * @param {CaptureStatus[]} captures
   * @param {number} time in seconds
   */
  add(captures, time) {
    const former = this.#captures;
    this.#captures = new Map();
    for (const status of captures) {
      const now = { time, instructions: status.instructions, bytes: status.bytes.decoded };
      // All of a capture that has just appeared was decoded since the last look.
      const start =
        this.#lastTime === undefined ? now : { time: this.#lastTime, instructions: 0, bytes: 0 };
      const { counters, rates } = former.get(captureKey(status)) ?? {
        counters: [start],
        rates: [],
      };
      while (counters[1]?.time <= time - SMOOTHING_SECONDS) counters.shift();
      const seconds = time - counters[0].time || 1;
      rates.push({
        time,
        instructions: (now.instructions - counters[0].instructions) / seconds,
        bytes: (now.bytes - counters[0].bytes) / seconds,
      });
      counters.push(now);
      while (rates[0].time < time - SPAN_SECONDS) rates.shift();
      this.#captures.set(captureKey(status), { counters, rates });
    }
    this.#lastTime = time;
  }

  /**
   * Amounts a second, oldest first.
   * @param {CaptureStatus} status
   */
  history(status) {
    return this.#captures.get(captureKey(status))?.rates ?? [];
  }

  /** @param {CaptureStatus} status */
  current(status) {
    return this.history(status).at(-1) ?? { time: 0, instructions: 0, bytes: 0 };
  }
}
