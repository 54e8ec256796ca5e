// Generates programs, stops each at every point, and checks that every replay sees what the runs before it saw.
// STEPKEEP_SEEDS=from-to tries other seeds.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";

import { Failure, map, newId, race, run, sleep, StepError } from "stepkeep";

import { shared } from "./fixture.js";

const f = shared();
const [firstSeed, lastSeed] = (process.env.STEPKEEP_SEEDS ?? "1-5").split("-").map(Number);

/** Returns a function that gives whole numbers below its argument. */
function random(seed) {
  let state = Math.imul(seed, 0x9e3779b1);
  return (below) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * below);
  };
}

const leaves = ["plain", "plain", "unlabelled", "fails", "guarded", "guarded", "sleep", "id"];
const composites = [
  "sequence",
  "sequence",
  "all",
  "all",
  "first",
  "firstAndAbort",
  "timeout",
  "timer",
  "race",
  "map",
  "nested",
];

function generate(seed) {
  const next = random(seed);
  let count = 0;
  const node = (depth) => {
    const id = ++count;
    if (depth === 0 || (depth < 3 && next(4) === 0)) return { id, kind: leaves[next(leaves.length)] };
    return {
      id,
      kind: composites[next(composites.length)],
      children: Array.from({ length: 2 + next(2) }, () => node(depth - 1)),
    };
  };
  return node(3);
}

/**
 * One run of a function. Its log has what its code saw, in order. A body, a map or a branch of a race has a log of its
 * own, since a replay may pass over its code.
 */
class Strand {
  /** What it saw before it was stopped. */
  log = [];
  #seen = [];
  #halted = false;
  #started = [];
  #unlabelledIsOpen = false;

  constructor(trial) {
    this.trial = trial;
  }

  /** Runs a node and whatever that leaves running, and returns what it saw. */
  async finish(node, signal) {
    await this.#observe(node, signal).catch(rethrowHalt);
    for (const started of this.#started) await started.catch(rethrowHalt);
    return this.#seen;
  }

  #observe(node, signal) {
    const see = (what) => {
      this.#seen.push(`${node.id} ${JSON.stringify(what)}`);
      if (!this.trial.stopped && !this.#halted) this.log.push(this.#seen.at(-1));
      this.trial.point();
      return what;
    };
    const observed = this.#start(node, signal).then(see, (error) => {
      if (error instanceof StepError) see([error.step, error.code, error.message]);
      else this.#halted = true;
      throw error;
    });
    this.#started.push(observed);
    return observed;
  }

  async #start(node, signal) {
    const { trial } = this;
    const { id, kind, children = [] } = node;
    const each = (inner = signal) => children.map((child) => this.#observe(child, inner));
    const within = (inner) => AbortSignal.any(signal ? [signal, inner] : [inner]);
    const apart = (child) => new Strand(trial).finish(child);
    const controller = new AbortController();
    switch (kind) {
      case "plain":
        return run("step", (step) => trial.work(step.signal), { input: id, signal });
      case "fails":
        return run("step", async (step) => Promise.reject(new Failure("failed", await trial.work(step.signal))), {
          input: id,
          signal,
        });
      case "unlabelled":
        if (this.#unlabelledIsOpen) return "skipped";
        this.#unlabelledIsOpen = true;
        return run("unlabelled", async (step) => `${id} ${await trial.work(step.signal)}`, { signal }).finally(
          () => (this.#unlabelledIsOpen = false),
        );
      case "guarded": // its input depends on all that the code has seen
        return run("pay", () => (trial.effects.push(id), trial.work()), {
          input: [id, this.#seen.length],
          atMostOnce: true,
          signal,
        });
      case "sleep":
        return sleep("nap", trial.duration() * 3, { signal });
      case "id":
        return newId();
      case "sequence":
        for (const child of children) await this.#observe(child, signal).catch(rethrowHalt);
        return null;
      case "all":
        return Promise.all(each());
      case "first":
        return Promise.race(each());
      case "firstAndAbort":
        return Promise.race(each(within(controller.signal))).finally(() => controller.abort());
      case "timeout":
        return Promise.all(each(within(AbortSignal.timeout(trial.duration() * 2))));
      case "timer":
        setTimeout(() => controller.abort(), trial.duration() * 2);
        return Promise.all(each(within(controller.signal)));
      case "race":
        return race(
          `race-${id}`,
          children.map((child) => () => apart(child)),
        );
      case "map":
        return map(`map-${id}`, children, apart, { concurrency: 2 });
      default:
        return run("nested", () => apart({ id, kind: "all", children }), { input: id });
    }
  }
}

function rethrowHalt(error) {
  if (!(error instanceof StepError)) throw error;
}

/** One workflow. Its bodies take other times, and give other results, on each execution. */
class Trial {
  effects = [];
  logs = [];
  points = 0;
  stop = new AbortController();
  #next;
  #results = 0;

  constructor(program, seed, stopAt) {
    this.program = program;
    this.stopAt = stopAt;
    this.#next = random(seed * 1000 + stopAt);
  }

  /** Runs the workflow function once. */
  execute() {
    const execution = {
      stopped: false,
      effects: this.effects,
      duration: () => this.#next(12),
      point: () => {
        if (++this.points !== this.stopAt) return;
        execution.stopped = true;
        this.stop.abort();
      },
      work: async (signal) => {
        execution.point();
        await pause(execution.duration(), null, { signal });
        execution.point();
        return `result ${++this.#results}`;
      },
    };
    const strand = new Strand(execution);
    this.logs.push(strand.log);
    return strand.finish(this.program);
  }

  check() {
    const last = this.logs.at(-1);
    const context = `stopped at point ${this.stopAt} of ${JSON.stringify(this.program)}`;
    for (const log of this.logs)
      assert.deepEqual(
        log,
        last.slice(0, log.length),
        `${context}\n${log.join("\n")}\nwas replayed as\n${last.join("\n")}`,
      );
    assert.deepEqual(this.effects, [...new Set(this.effects)], `an effect was repeated when it was ${context}`);
  }
}

const modes = {
  /** Interrupts it at the point and again at its end, so that the last execution is all replay. */
  async interrupted(trial, id) {
    for (const stop of [trial.stop, new AbortController()]) {
      const fn = () => trial.execute().finally(() => stop.abort());
      await assert.rejects(f.client.execute(id, fn, { signal: stop.signal }), { reason: "interrupted" });
      trial.points = Infinity; // a run that was too short to reach the point is not stopped later
    }
    await f.client.execute(id, () => trial.execute());
  },

  /** Unloads it at every wait, and drains its worker at the point. */
  async unloaded(trial, id) {
    const done = new AbortController();
    const worker = () =>
      f.client.worker({ idleMs: 0 }).register(id, () => trial.execute().then(() => sleep("end", 20)));
    const served = worker()
      .serve({ signal: trial.stop.signal })
      .then(() => worker().serve({ signal: done.signal }));
    await f.client.start(id, id);
    await f.client.result(id).finally(() => {
      trial.stop.abort();
      done.abort();
      return served;
    });
  },
};

for (const [mode, play] of Object.entries(modes)) {
  describe(`a program that is ${mode} at any point sees the same, and has each effect once`, () => {
    for (let seed = firstSeed; seed <= lastSeed; seed++) {
      test(`seed ${seed}`, async () => {
        const program = generate(seed);
        const attempt = async (stopAt) => {
          const trial = new Trial(program, seed, stopAt);
          await play(trial, `${mode}-${seed}-${stopAt}`);
          trial.check();
        };
        const whole = new Trial(program, seed, 0);
        await f.client.execute(`${mode}-${seed}`, () => whole.execute());
        const points = Array.from({ length: whole.points }, (_, i) => i + 1).values();
        await Promise.all(
          Array.from({ length: 8 }, async () => {
            for (const point of points) await attempt(point);
          }),
        );
      });
    }
  });
}
