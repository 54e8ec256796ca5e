// The workflow that every system runs, as in cmd/worker/workflow.go.

/** A system that hosts the workflow. */
export interface System {
  /** Runs a workflow of so many steps, and resolves when it has ended. */
  run(id: string, steps: number): Promise<unknown>;
  close(): Promise<void>;
}

/** The body and the step of the workflow, and what they have observed. */
export class Workflow {
  executed = 0;
  gapsNs: number[] = [];
  readonly #results: readonly string[];

  constructor(results: readonly string[]) {
    this.#results = results;
  }

  step(i: number): string {
    this.executed++;
    return this.#resultOf(i);
  }

  /** Runs the steps in sequence. `durably` must run `step` as one durable step. */
  async body(steps: number, durably: (i: number) => Promise<string>): Promise<boolean> {
    let last = performance.now();
    for (let i = 0; i < steps; i++) {
      const result = await durably(i);
      if (result !== this.#resultOf(i)) throw new Error(`step ${i} gave the wrong result`);
      const now = performance.now();
      this.gapsNs.push(nanoseconds(now - last));
      last = now;
    }
    return true;
  }

  #resultOf(i: number): string {
    return this.#results[i % this.#results.length];
  }
}

export function nanoseconds(milliseconds: number): number {
  return Math.round(milliseconds * 1e6);
}
