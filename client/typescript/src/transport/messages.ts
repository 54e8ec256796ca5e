// The messages between the main thread (link.ts) and the thread that owns the connection (wire.ts).
import type { Access } from "./access.js";
import type { Board } from "./board.js";

/** What the connection's thread starts with. */
export interface Setup {
  access: Access;
  board: Board;
}

/** What the main thread sends. */
export type Order =
  /** An encoded AttachRequest, which is dropped unless that stream is still the open one. */
  | { kind: "batch"; stream: number; bytes: Uint8Array }
  /** An encoded AttachRequest to send at an interval, and first on each new stream. */
  | { kind: "repeat"; id: bigint; bytes: Uint8Array; everyMs: number }
  /** A call on a stream of its own. With `firstOnly` it ends at the first response. */
  | { kind: "rpc"; id: bigint; path: string; requests: Uint8Array[]; firstOnly: boolean }
  /** Tries a token again that was refused. */
  | { kind: "attach" }
  /** Says that the board is in use again. */
  | { kind: "watch" }
  /** Ends a repeat or an rpc. */
  | { kind: "cancel"; id: bigint };

export interface RpcEnd {
  responses: Uint8Array[];
  error?: { message: string; unavailable: boolean; status: Uint8Array | undefined };
}

/** What the connection's thread sends. */
export type Notice =
  | { kind: "started" }
  | { kind: "up"; stream: number; store: string }
  | { kind: "down"; message: string }
  /** For the log, from a client with several addresses that has reached a sidecar. */
  | { kind: "news"; message: string }
  /** The sidecar has not let a stream in. */
  | { kind: "refused"; error: NonNullable<RpcEnd["error"]> }
  | { kind: "batch"; bytes: Uint8Array }
  | ({ kind: "rpc"; id: bigint } & RpcEnd);

/**
 * Joins encoded batches into one, in memory of its own. A message between threads copies all the memory that its bytes
 * are a part of, such as the pool behind `Buffer.concat`.
 */
export function joined(batches: Uint8Array[]): Uint8Array {
  const bytes = new Uint8Array(batches.reduce((size, batch) => size + batch.length, 0));
  let offset = 0;
  for (const batch of batches) {
    bytes.set(batch, offset);
    offset += batch.length;
  }
  return bytes;
}
