// A step that starts under a permit needs its BeginStep only if its body turns out to be slow. By then the body may be
// blocking the event loop, so the connection's thread has to send that call. A message to the thread for each step
// would cost much of what the permit saves. So the main thread posts the call on a board in shared memory, and usually
// takes it back before the other thread has looked.
//
// Each slot of the board has a ticket, which is 0 unless a call is posted there. The thread that changes the ticket
// back to 0 owns the call. Only the main thread writes the rest of a slot, and only while its ticket is 0.
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";

import { clockMs, microsSince } from "../base/clock.js";

/**
 * How long a call stays on the board before it is sent. The steps that one batch of replies wakes take turns at every
 * `await`, so even a quick one can take a millisecond or two.
 */
const dueMs = 4;
/** The time between two looks at the board, while it is in use. */
const lookMs = 3;

const slotCount = 256;
const slotBytes = 4 << 10;

/** The values of `Board.activity`. */
const asleep = 0;
const quiet = 1;
const posted = 2;

/** The numbers of the fields round a posted request. The generated types would slow the start of the thread. */
const field = { calls: 1, id: 1, beginStep: 4, elapsedMicros: 36 };

function shared(bytes: number): SharedArrayBuffer {
  return new SharedArrayBuffer(bytes);
}

/** The memory that the two threads share. Each array but the first has one item for each slot. */
export class Board {
  /** Whether a call has been posted since the last look, and whether there will be another look. */
  readonly activity = new Int32Array(shared(4));
  readonly tickets = new Int32Array(shared(4 * slotCount));
  readonly callIds = new BigUint64Array(shared(8 * slotCount));
  /** When each body started, by `clockMs`. */
  readonly startTimes = new Float64Array(shared(8 * slotCount));
  readonly lengths = new Int32Array(shared(4 * slotCount));
  /** The encoded BeginStepRequests. */
  readonly requests = new Uint8Array(shared(slotBytes * slotCount));
}

/** The main thread's side of the board. */
export class Poster {
  readonly board = new Board();
  readonly #freeSlots = Array.from({ length: slotCount }, (_, slot) => slot);
  #lastTicket = 0;

  /** @param wake Has the other thread call `Watcher.wake`. */
  constructor(readonly wake: () => void) {}

  /**
   * Posts an encoded BeginStepRequest, or returns undefined if there is no room for it.
   *
   * The returned function frees the slot. It returns true if it has thereby kept the call from being sent.
   */
  post(callId: bigint, request: Uint8Array, startMs: number): (() => boolean) | undefined {
    const { board } = this;
    const slot = request.length <= slotBytes ? this.#freeSlots.pop() : undefined;
    if (slot === undefined) return undefined;
    board.callIds[slot] = callId;
    board.startTimes[slot] = startMs;
    board.lengths[slot] = request.length;
    board.requests.set(request, slot * slotBytes);
    this.#lastTicket = (this.#lastTicket % 2 ** 30) + 1;
    Atomics.store(board.tickets, slot, this.#lastTicket);
    if (Atomics.exchange(board.activity, 0, posted) === asleep) this.wake();

    let freed = false;
    return () => {
      if (freed) return false;
      freed = true;
      this.#freeSlots.push(slot);
      return Atomics.exchange(board.tickets, slot, 0) !== 0;
    };
  }
}

/** The side of the connection's thread. It looks at the board only while calls are being posted. */
export class Watcher {
  /** @param send Gets an encoded AttachRequest. */
  constructor(
    readonly board: Board,
    readonly send: (bytes: Uint8Array) => void,
  ) {}

  wake(): void {
    setTimeout(() => {
      this.#look();
    }, lookMs);
  }

  #look(): void {
    const { activity, tickets, startTimes } = this.board;
    let inUse = Atomics.exchange(activity, 0, quiet) === posted;
    const latestDueStart = clockMs() - dueMs;
    const due: Uint8Array[] = [];
    for (let slot = 0; slot < slotCount; slot++) {
      const ticket = Atomics.load(tickets, slot);
      if (ticket === 0) continue;
      inUse = true;
      if ((startTimes[slot] ?? 0) > latestDueStart) continue;
      // If the ticket is the same after the copy, the slot has not been reused during it.
      const call = this.#copyCall(slot);
      if (Atomics.compareExchange(tickets, slot, ticket, 0) === ticket) due.push(call);
    }
    if (due.length > 0) this.send(Buffer.concat(due));

    const fellAsleep = !inUse && Atomics.compareExchange(activity, 0, quiet, asleep) === quiet;
    if (!fellAsleep) this.wake();
  }

  /** Returns an AttachRequest with a slot's call, to which it adds the time that the body has taken. */
  #copyCall(slot: number): Uint8Array {
    const { callIds, startTimes, lengths, requests } = this.board;
    const offset = slot * slotBytes;
    const writer = new BinaryWriter();
    writer.tag(field.calls, WireType.LengthDelimited).fork();
    writer.tag(field.id, WireType.Varint).uint64(callIds[slot] ?? 0n);
    writer.tag(field.beginStep, WireType.LengthDelimited).fork();
    writer.raw(requests.subarray(offset, offset + (lengths[slot] ?? 0)));
    writer.tag(field.elapsedMicros, WireType.Varint).uint64(microsSince(startTimes[slot] ?? 0));
    return writer.join().join().finish();
  }
}
