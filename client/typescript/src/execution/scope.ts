// Where in a workflow the running code is.
import { AsyncLocalStorage } from "node:async_hooks";

import { Condition } from "../base/abort.js";
import { BeganLate, invalid, quote } from "../base/errors.js";
import { checkId, checkSize, limit } from "../base/limit.js";
import type { Execution, WorkflowInfo } from "./execution.js";
import type { Task } from "./idle.js";
import { Name, type Use } from "./name.js";
import type { Ticket } from "./order.js";
import type { Entry } from "./replay.js";

/** Describes the attempt that a body or a `reconcile` function is working on. */
export interface StepInfo {
  /** The step's ID, with its scopes and number. */
  readonly id: string;
  /** The number of this attempt, starting at 1. */
  readonly attempt: number;
  /**
   * A key that is the same for every attempt of this step, and unique to the step. Pass it to the service that the step
   * calls.
   */
  readonly idempotencyKey: string;
  /** Aborted when the attempt should stop. Pass it to whatever the body waits for. */
  readonly signal: AbortSignal;
}

/** Where in a workflow some code is. */
export interface Position {
  frame: Frame;
  /** The prefix of the IDs of steps here. It is empty, or ends in a slash. */
  path: string;
  signal: AbortSignal;
  task?: Task;
}

export const positions = new AsyncLocalStorage<Position | undefined>();

export function currentPosition(what: string): Position {
  const position = positions.getStore();
  if (!position) throw invalid(`${what} is outside any workflow; call it from the function that execute runs`);
  return position;
}

/** One function of a race. */
export class Branch {
  /** The sequence number of the latest outcome that it has used. */
  last = 0n;
  /** Set if one of its steps was interrupted. */
  cut = false;

  saw(sequence = 0n): void {
    if (sequence > this.last) this.last = sequence;
  }
}

interface Lineage {
  /** The step whose body this is, or is part of. */
  step?: StepInfo;
  /** The ID of that step, or of the map or race that this is part of. */
  parent?: string;
  /** The ticket of that step, map or race. */
  ticket?: Ticket;
  /** Collects the steps that are made here, if a body around them may be tried again. */
  made?: Entry[];
  /** The frame that a map, a race or a loop was called in. */
  outer?: Frame;
  branch?: Branch;
  /** Set in a `reconcile` function, where no step may run. */
  reconciling?: boolean;
}

function escape(name: string): string {
  return name.replace(/[%/#]/g, encodeURIComponent);
}

/**
 * One run of the workflow function, a step's body, a map, a race's branch or a turn. Each frame numbers step names from
 * 1, so a nested step has the same ID on every attempt of its parent.
 */
export class Frame {
  /** Set once a step in the frame has thrown a halt. What the body returns after that is not its outcome. */
  halted = false;
  /** Set once a turn has returned. */
  returned = false;
  /** Set once its function has returned. */
  over = false;
  /** Wakes the code that waits for the frame's steps, and the steps that wait for its code. */
  readonly changed = new Condition();
  stepsBegun = 0;
  stepsEnded = 0;
  readonly #names = new Map<string, Name>();
  /** The scopes that those names are in, at every depth. */
  #scopes: Set<string> | undefined;
  readonly #timerCounts = new Map<string, number>();

  constructor(
    readonly execution: Execution,
    readonly within: Lineage = {},
  ) {}

  get inBody(): boolean {
    return this.within.step !== undefined;
  }

  get pastItsTurn(): boolean {
    return this.returned || !!this.within.outer?.pastItsTurn;
  }

  /** Validates a step's name, and returns the calls that have used it in this frame. */
  name(path: string, name: string): Name {
    if (this.within.reconciling) {
      throw invalid(
        `step ${quote(name)} is inside a reconcile function, which must ask the destination afresh each time; call it directly`,
      );
    }
    checkId("the name of a step", name, limit.stepId);
    const key = path + escape(name);
    if (this.over) throw new BeganLate(key);
    const found = this.#names.get(key) ?? new Name(key);
    checkSize("the step's ID", Buffer.byteLength(found.uses === 0 ? key : `${key}#${found.uses + 1}`), limit.stepId);
    if (!this.#names.has(key)) this.#addName(found);
    return found;
  }

  /** Adds a name. The steps inside a step have IDs below its own, as do those in a scope with the same name. */
  #addName(name: Name): void {
    const { key } = name;
    this.#names.set(key, name);
    if (this.#scopes?.has(key)) this.execution.idsMayCollide = true;
    for (let end = key.indexOf("/"); end >= 0; end = key.indexOf("/", end + 1)) {
      const enclosing = key.slice(0, end);
      this.#scopes ??= new Set();
      this.#scopes.add(enclosing);
      if (this.#names.has(enclosing)) this.execution.idsMayCollide = true;
    }
  }

  /** Counts a call as under way until what this returns is called. */
  open(name: Name, use: Use): () => void {
    name.uses++;
    name.open.add(use);
    const release = this.hold();
    return () => {
      name.open.delete(use);
      release();
      if (use.cancellation?.done) this.changed.changed();
    };
  }

  /** Counts a step as under way until what this returns is called. */
  hold(): () => void {
    this.stepsBegun++;
    return () => {
      this.stepsEnded++;
      if (this.stepsEnded === this.stepsBegun) this.changed.changed();
    };
  }

  /** Numbers the timers of one name in the order in which they are set. */
  timerId(key: string): string {
    const number = (this.#timerCounts.get(key) ?? 0) + 1;
    this.#timerCounts.set(key, number);
    return number === 1 ? key : `${key}#${number}`;
  }

  /** Waits for the calls of a name that have been cut off, and have yet to end. */
  async awaitCutOffs(name: Name, signal: AbortSignal): Promise<void> {
    const leaving = [...name.open].filter((use) => use.cancellation?.done);
    await this.changed.until(() => !leaving.some((use) => name.open.has(use)), signal);
  }

  /** Refuses further steps, and waits for those under way. */
  close(): Promise<void> {
    this.over = true;
    this.changed.changed();
    return this.changed.until(() => this.stepsEnded === this.stepsBegun);
  }
}

/**
 * Calls `fn`, and prefixes the IDs of its steps with `name` and a slash.
 *
 * Give each piece of concurrent work its own scope, named after that work. Scopes are not numbered: the same name
 * always gives the same scope.
 */
export function scope<T>(name: string, fn: () => T): T {
  const position = positions.getStore();
  checkId("the name of a scope", name, limit.stepId);
  return position ? positions.run({ ...position, path: `${position.path}${escape(name)}/` }, fn) : fn();
}

/** Returns the step whose body or `reconcile` function is running, or undefined outside a step. */
export function currentStep(): StepInfo | undefined {
  return positions.getStore()?.frame.within.step;
}

/** Returns the workflow that is running, or undefined outside a workflow. */
export function currentWorkflow(): WorkflowInfo | undefined {
  return positions.getStore()?.frame.execution.info;
}
