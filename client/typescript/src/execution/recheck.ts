import { Condition } from "../base/abort.js";

/**
 * Checks a workflow's directories after a wait, as a resume would, when the execution stayed loaded.
 *
 * The check runs before the next call that could begin a step or save a snapshot. Waits that end together share one.
 */
export class Recheck {
  /** The check. It is unset once a step has run that could itself have removed the files. */
  check: ((signal: AbortSignal) => Promise<void>) | undefined;
  /** Counts the waits that have ended. */
  waits = 0;
  /** The number of ended waits that a check has covered. */
  #checked = 0;
  #underWay = false;
  readonly #ended = new Condition();

  get due(): boolean {
    return !!this.check && this.#checked < this.waits;
  }

  /** Parks the workflow if a directory has lost its work during a wait. */
  async afterWaits(signal: AbortSignal): Promise<void> {
    const due = this.waits;
    while (this.#underWay && this.#checked < due) await this.#ended.until(() => !this.#underWay, signal);
    if (!this.check || this.#checked >= due) return;
    const ended = this.waits;
    this.#underWay = true;
    try {
      await this.check(signal);
      this.#checked = ended;
    } finally {
      this.#underWay = false;
      this.#ended.changed();
    }
  }
}
