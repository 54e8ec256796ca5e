// Turns a window of events into the lines of a timeline. It does not touch the document.
import { word } from "./words.js";

/**
 * @typedef {{begin: number, end?: number, state: string}} Bar an attempt or a wait
 * @typedef {{key: string, id: string, generation?: number, kind: string, state: string, attempt: number,
 *   aside: boolean, bars: Bar[]}} StepLine
 * @typedef {{key: string, time: number, text: string, tone: string}} Mark
 */

/** @type {Record<string, string>} */
const resolved = {
  RESOLUTION_DONE: "resolved",
  RESOLUTION_FAILED: "failed",
  RESOLUTION_RETRY: "ready",
  RESOLUTION_NOT_DONE: "ready",
  RESOLUTION_UNCERTAIN: "uncertain",
};

/** @type {Record<string, string>} */
const crashes = { disconnected: "Crashed: its connection broke", expired: "Crashed: its lease expired" };

/**
 * Milliseconds since 1970, with the fraction that Date would drop.
 * @param {string} time
 */
function instant(time) {
  return Date.parse(time.replace(/\.\d+/, "")) + 1000 * Number(/\.\d+/.exec(time)?.[0] ?? 0);
}

/**
 * Returns the text and the tone of an event that concerns the whole workflow.
 * @param {Api.Change} change
 * @returns {[string, string] | undefined}
 */
function markOf(change) {
  const { execution_opened: opened, execution_closed: closed, execution_reattached, rewound } = change;
  const { workflow_parked, workflow_resumed, workflow_ended, backup_restored } = change;
  if (closed?.crash) return [crashes[word(closed.cause)] ?? "Crashed", "bad"];
  if (execution_reattached) return ["Came back, so it had not crashed", "plain"];
  if (opened && opened.execution > 1) return [`Execution ${opened.execution} began`, "plain"];
  if (rewound) return [`Rewound to checkpoint ${rewound.checkpoint}`, "wait"];
  if (workflow_parked) return [`Parked: ${word(workflow_parked.reason)}`, "warn"];
  if (workflow_resumed) return ["Resumed", "plain"];
  if (backup_restored) return ["Restored or salvaged", "warn"];
  if (!workflow_ended) return undefined;
  const state = word(workflow_ended.state);
  if (state === "completed") return ["Completed", "good"];
  return [state === "failed" ? "Failed" : "Canceled", "bad"];
}

/**
 * @param {Api.Entry[]} entries
 * @param {Api.Step[]} open steps under way, of which a plain one may have no event yet
 * @returns {(StepLine | Mark)[]} in the order in which they began
 */
export function linesOf(entries, open) {
  /** @type {Map<string, StepLine>} by step ID, less those that are set aside */
  const current = new Map();
  /** @type {Map<string, StepLine>} by approval ID */
  const asking = new Map();
  /** @type {(StepLine | Mark)[]} */
  const lines = [];

  /** @param {{step_id: string, kind?: string, generation?: number, attempt?: number}} claim @param {string} sequence */
  function lineOf({ step_id: id, kind, generation, attempt = 0 }, sequence) {
    let line = current.get(id);
    if (!line) {
      line = {
        key: `${generation ?? `at ${sequence}`} ${id}`,
        id,
        generation,
        kind: word(kind ?? ""),
        state: "",
        attempt,
        aside: false,
        bars: [],
      };
      current.set(id, line);
      lines.push(line);
    }
    line.attempt = Math.max(line.attempt, attempt);
    return line;
  }

  for (const { event } of entries) {
    /** @type {Api.Change} */
    const change = event.change ?? {};
    const now = instant(event.time);
    const line = (/** @type {Parameters<typeof lineOf>[0]} */ claim) => lineOf(claim, event.sequence);
    const began = (/** @type {Api.Claim} */ claim) => Math.min(now, Number(claim.begin_unix_nanos) / 1e6 || now);
    const mark = markOf(change);
    if (mark) {
      lines.push({ key: event.sequence, time: now, text: mark[0], tone: mark[1] });
    } else if (change.step_began) {
      begin(line(change.step_began.claim), "running", began(change.step_began.claim));
    } else if (change.step_waiting) {
      const { claim, approval } = change.step_waiting;
      const waiter = line(claim);
      // A result that is held for review has no other record of its body.
      if (waiter.bars.length === 0 && waiter.kind === "plain" && claim.attempt > 0) end(waiter, "succeeded", now, began(claim));
      begin(waiter, "waiting", now);
      if (approval) asking.set(approval.approval_id, waiter);
    } else if (change.approval_settled) {
      const waiter = asking.get(change.approval_settled.approval_id);
      if (waiter) end(waiter, "ready", now);
    } else if (change.step_finished) {
      const { claim, retry_time } = change.step_finished;
      const finisher = line(claim);
      const failed = event.payload_kind === "PAYLOAD_KIND_ERROR";
      if (failed || finisher.state !== "kept") end(finisher, failed ? "failed" : "succeeded", now, began(claim));
      if (retry_time) finisher.state = "retrying";
    } else if (change.step_interrupted) {
      end(line(change.step_interrupted), change.step_interrupted.uncertain ? "uncertain" : "interrupted", now);
    } else if (change.step_resolved) {
      const state = resolved[change.step_resolved.resolution];
      if (state) end(line(change.step_resolved), state, now);
    } else if (change.step_matched?.redone) {
      end(line(change.step_matched), "ready", now);
    } else if (change.wait_withdrawn) {
      end(line(change.wait_withdrawn), "withdrawn", now);
    } else if (change.checkpoint_saved) {
      end(line(change.checkpoint_saved.claim), "succeeded", now);
    } else if (change.effect_met) {
      end(line(change.effect_met.claim), change.effect_met.blocked ? "uncertain" : "kept", now);
    } else {
      for (const id of change.steps_set_aside?.step_ids ?? []) {
        const aside = current.get(id);
        if (!aside) continue;
        if (aside.bars.at(-1)?.end === undefined) end(aside, "withdrawn", now);
        aside.aside = true;
        current.delete(id);
      }
    }
  }

  for (const step of open) {
    const known = current.get(step.step_id);
    const state = word(step.state);
    const since = step.begin_time ?? entries[0]?.event.time;
    // The events may be newer than the open steps, so they win unless the step runs a later attempt.
    const runsLaterAttempt = known && state === "running" && step.attempt > known.attempt;
    if (!since || (known && !runsLaterAttempt)) continue;
    if (state === "uncertain") end(lineOf(step, ""), state, instant(step.end_time ?? since), instant(since));
    else begin(lineOf(step, ""), state, instant(since));
  }
  const start = (/** @type {StepLine | Mark} */ line) => ("bars" in line ? (line.bars[0]?.begin ?? 0) : line.time);
  return lines.sort((a, b) => start(a) - start(b));
}

/** @param {StepLine} line @param {string} state @param {number} time */
function begin(line, state, time) {
  const last = line.bars.at(-1);
  if (last && last.end === undefined) {
    last.end = time;
    if (last.state === "running") last.state = state === "waiting" ? "succeeded" : "interrupted";
  }
  line.bars.push({ begin: time, state });
  line.state = state;
}

/**
 * Ends the line's open bar, or adds one for an attempt whose beginning has no event.
 * @param {StepLine} line
 * @param {string} state
 * @param {number} time
 */
function end(line, state, time, since = time) {
  const last = line.bars.at(-1);
  if (last && last.end === undefined) {
    last.end = time;
    if (last.state === "running") last.state = state;
  } else {
    const overlapsLast = since < (last?.end ?? 0);
    line.bars.push({ begin: overlapsLast ? time : since, end: time, state });
  }
  line.state = state;
}
