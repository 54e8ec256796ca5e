import { Condition } from "../base/abort.js";

/**
 * Gives an execution that stays running through a wait the check of its directories that a resume would make. The check
 * comes before the next call that could begin a step or save a snapshot. Waits that end together share one.
 */
export class Recheck {
  /** It is unset once a step has run that would explain any loss. */
  check: ((signal: AbortSignal) => Promise<void>) | undefined;
  /** Counts the waits that have ended. */
  waits = 0;
  /** Counts those that a check has followed. */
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
