import { Condition } from "./abort.js";
import { ended } from "./errors.js";
import type { Outcome, RecordedStep } from "./gen/stepkeep/v1/step_pb.js";
import { limit } from "./limit.js";
import type { Link } from "./link.js";
import { sizeOf } from "./value.js";

/** Bounds the outcomes that are read ahead of the code. */
const maxBytes = 16 << 20;

/** Returns the size of a result that is in the message itself. */
function inlineSize(outcome: Outcome | undefined): number | undefined {
  return outcome?.kind.case === "result" && outcome.kind.value.kind.case !== "blob" ? sizeOf(outcome.kind.value.kind.value) : undefined;
}

function weight(step: RecordedStep): number {
  const overhead = 300;
  return overhead + step.stepId.length + (step.outcome?.kind.case === "error" ? step.outcome.kind.value.message.length : (inlineSize(step.outcome) ?? 0));
}

/**
 * Reads recorded outcomes ahead of the code, a page at a time, so that a replayed step costs no call. It is only
 * a cache: for a step that it lacks, for whatever reason, BeginStep has the last word.
 */
export class Replay {
  readonly #steps = new Map<string, RecordedStep>();
  readonly #changed = new Condition();
  #bytes = 0;
  #over = false;

  constructor(link: Link, lease: string, held: AbortSignal) {
    void ended(() => this.#read(link, lease, held)).then(() => {
      this.#over = true;
      this.#changed.changed();
    });
  }

  get #full(): boolean {
    return this.#bytes >= maxBytes;
  }

  async #read(link: Link, lease: string, held: AbortSignal): Promise<void> {
    let fromSequence = 0n;
    do {
      await this.#changed.until(() => !this.#full, held);
      const page = await link.call("readOutcomes", { lease, fromSequence }, held);
      for (const step of page.steps) {
        this.#steps.set(step.stepId, step);
        this.#bytes += weight(step);
      }
      this.#changed.changed();
      fromSequence = page.nextSequence;
    } while (fromSequence !== 0n);
  }

  /** Returns a step's outcome, waiting while a page to come may have it. */
  async take(id: string, signal: AbortSignal): Promise<RecordedStep | undefined> {
    await this.#changed.until(() => this.#steps.has(id) || this.#over || this.#full, signal);
    const found = this.#steps.get(id);
    if (found) {
      const wasFull = this.#full;
      this.#steps.delete(id);
      this.#bytes -= weight(found);
      if (wasFull) this.#changed.changed();
    }
    return found;
  }

  /**
   * Is called when BeginStep had an outcome that the cache lacked. If the cache is full, it is of steps that the
   * code has passed by. An outcome that pages may leave out is no sign of that.
   */
  fellBehind(missed: Outcome): void {
    if ((inlineSize(missed) ?? Infinity) > limit.pagedValue || !this.#full || this.#over) return;
    this.#steps.clear();
    this.#bytes = 0;
    this.#changed.changed();
  }
}
