// Rates from counters. The history is this tab's own.

/** @typedef {[timeMs: number, value: number]} Point */

const WINDOW_MS = 120_000;

export class Series {
  /** @type {Point[]} */
  points = [];

  /** @param {number} value @returns {Series} */
  add(value) {
    const now = performance.now();
    // A refresh on the heels of another would give a rate that is mostly noise.
    const kept = this.points.filter(([time]) => now - time < WINDOW_MS && now - time > 500);
    this.points = [...kept, [now, value]];
    return this;
  }

  /** A counter falls when the router restarts. @returns {Point[]} */
  rates() {
    return this.points.slice(1).map(([time, value], index) => {
      const [before, old] = this.points[index];
      return [time, (Math.max(0, value - old) * 1000) / (time - before)];
    });
  }

  /** @returns {number | undefined} */
  rate() {
    return this.rates().at(-1)?.[1];
  }
}

/** The rates of counters that come and go. */
export class Rates {
  /** @type {Map<string, Series>} */
  #all = new Map();

  /** @param {[key: string, value: number][]} counters @returns {void} */
  update(counters) {
    this.#all = new Map(counters.map(([key, value]) => [key, (this.#all.get(key) ?? new Series()).add(value)]));
  }

  /** @param {string} key @returns {number | undefined} */
  of(key) {
    return this.#all.get(key)?.rate();
  }
}
