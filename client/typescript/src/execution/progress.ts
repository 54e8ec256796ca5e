import { Condition, delay, Follower, onAbort } from "../base/abort.js";
import { Abort, ended } from "../base/errors.js";
import { checkCount, clip, limit } from "../base/limit.js";
import type { Execution } from "./execution.js";
import { here } from "./scope.js";

/** The least time between two reports of one execution. */
const everyMs = 100;
/** How long the last report may hold up a shutdown. */
const graceMs = 1000;

/**
 * Reports that `done` of `total` units are done, for `stepkeep status` and `watch` to show. It does not wait.
 * Of reports in quick succession or during a replay, only the last is recorded.
 */
export function progress(done: number, total = 0, note = ""): void {
  checkCount("the progress", done, 0);
  checkCount("the total of the progress", total, 0);
  here("progress").frame.x.progress.report({ done: BigInt(done), total: BigInt(total), note: clip(note, limit.name) });
}

interface Report {
  done: bigint;
  total: bigint;
  note: string;
}

/** Sends an execution's reports, one at a time. */
export class Reporter {
  readonly #sent = new Condition();
  readonly #hurry = new AbortController();
  #latest: Report | undefined;
  #sending = false;

  /** @param live Whether the replay is over. */
  constructor(readonly x: Execution, public live: boolean) {}

  report(report: Report): void {
    this.#latest = report;
    if (this.live) this.goLive();
  }

  goLive(): void {
    this.live = true;
    if (this.#latest && !this.#sending) void this.#send();
  }

  async #send(): Promise<void> {
    const { link, lease, held } = this.x;
    this.#sending = true;
    for (let report = this.#latest; report; report = this.#latest) {
      this.#latest = undefined;
      // Whatever refuses this will refuse the next step too.
      await ended(() => link.call("reportProgress", { lease, progress: report, serial: ++this.x.serial }, held));
      await ended(() => delay(everyMs, this.#hurry.signal));
    }
    this.#sending = false;
    this.#sent.changed();
  }

  /** Sends the last report. That of a replay which was cut short would be older than the one on record. */
  async flush(): Promise<void> {
    if (!this.x.halted && !this.x.signal.aborted) this.goLive();
    if (!this.#sending) return;
    this.#hurry.abort();
    const patience = new Follower();
    const release = onAbort(this.x.signal, () => patience.abortIn(graceMs, () => new Abort("the sidecar is away")));
    await ended(() => patience.during((signal) => this.#sent.until(() => !this.#sending, signal)));
    release();
  }
}
