import { Condition, delay, LinkedController, onAbort } from "../base/abort.js";
import { Abort, ended } from "../base/errors.js";
import type { Link } from "../transport/link.js";

/** The least time between two reports of one execution. */
const everyMs = 100;
/** How long the last report may hold up a shutdown. */
const graceMs = 1000;

/** The parts of an execution that its reporter uses. */
interface Owner {
  readonly link: Link;
  readonly lease: string;
  readonly signal: AbortSignal;
  readonly held: AbortSignal;
  readonly halted: Error | undefined;
  serial: bigint;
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
  constructor(
    readonly execution: Owner,
    public live: boolean,
  ) {}

  report(report: Report): void {
    this.#latest = report;
    if (this.live) this.goLive();
  }

  goLive(): void {
    this.live = true;
    if (this.#latest && !this.#sending) void this.#send();
  }

  async #send(): Promise<void> {
    const { link, lease, held } = this.execution;
    this.#sending = true;
    for (let report = this.#latest; report; report = this.#latest) {
      this.#latest = undefined;
      // Whatever refuses this will refuse the next step too.
      const serial = ++this.execution.serial;
      await ended(() => link.call("reportProgress", { lease, progress: report, serial }, held));
      await ended(() => delay(everyMs, this.#hurry.signal));
    }
    this.#sending = false;
    this.#sent.changed();
  }

  /** Sends the last report, unless the replay was cut short. Its report would then be older than the recorded one. */
  async flush(): Promise<void> {
    if (!this.execution.halted && !this.execution.signal.aborted) this.goLive();
    if (!this.#sending) return;
    this.#hurry.abort();
    const grace = new LinkedController();
    const release = onAbort(this.execution.signal, () =>
      grace.abortIn(graceMs, () => new Abort("the sidecar is away")),
    );
    await ended(() => grace.during((signal) => this.#sent.until(() => !this.#sending, signal)));
    release();
  }
}
