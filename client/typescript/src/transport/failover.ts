// Chooses a sidecar for a client that has several addresses, and detects when to fail over. This module runs on the
// connection's thread.
import { subscribe } from "node:diagnostics_channel";
import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { status } from "@grpc/grpc-js";

import { AttachRequestSchema, AttachResponseSchema } from "../gen/stepkeep/v1/agent_pb.js";
import { advice, type Access, type Endpoint } from "./access.js";
import { attachPath, Channel, errorOf, type Stream } from "./channel.js";
import type { Notice, RpcEnd } from "./messages.js";

const pingMs = 500;
/**
 * Fail over after this many silent ping intervals in a row. The intervals are counted, not timed, so that a pause of
 * this process counts as one at most.
 */
const minSilentPings = 4;
/** The ID of every ping, and of no other call. */
const pingId = 0n;
const ping = toBinary(
  AttachRequestSchema,
  create(AttachRequestSchema, { calls: [{ id: pingId, request: { case: "ping", value: true } }] }),
);
/** The delay between rounds while no sidecar works. A round tries every address once. */
const roundMs = 250;
const attemptMs = 50;

// gRPC keeps a socket until its peer closes it too, which a frozen peer never does. So the sockets are destroyed here.
// This thread has no sockets except those of the current connection.
const sockets: Socket[] = [];
subscribe("net.client.socket", (message) => sockets.push((message as { socket: Socket }).socket));

interface Wire {
  tell(notice: Notice): void;
  arrived(channel: Channel, stream: Stream): void;
  left(why: string): void;
}

/** Why a connection ended. */
type End = { why: string } & (
  { kind: "broken" | "silent" | "refused" } | { kind: "forbidden"; error: NonNullable<RpcEnd["error"]> }
);

/** Tries the addresses in turn. */
export class Failover {
  #attempts = 0;
  /** The sidecar that last worked, and why it was left. */
  #last: Endpoint;
  #why = "";
  /** How each connection has ended since a sidecar last worked, or since the last complete round. */
  readonly #round = new Map<string, End>();
  #told = false;
  /** How many sidecars in a row connected and then soon timed out. */
  #briefConnections = 0;

  constructor(
    readonly endpoints: Access["endpoints"],
    readonly headers: Record<string, string>,
    readonly wire: Wire,
  ) {
    [this.#last] = endpoints;
  }

  /** Keeps connecting, until the token is rejected and no sidecar is worth waiting for. */
  async run(): Promise<void> {
    for (;;) {
      const spacing = sleep(attemptMs);
      const endpoint = this.endpoints[this.#attempts % this.endpoints.length] ?? this.#last;
      this.#attempts++;
      await this.#connect(endpoint);
      await spacing;
      if (this.#round.size < this.endpoints.length) continue;

      const troubles = [...this.#round].map(([address, { why }]) => `${address}: ${why}`).join("; ");
      const ends = [...this.#round.values()];
      const any = (kind: End["kind"]): boolean => ends.some((end) => end.kind === kind);
      const forbidden = ends.find((end) => end.kind === "forbidden");
      this.#round.clear();
      // A silent sidecar may only be slow, so the token counts as rejected only if none was silent.
      if (forbidden && !any("refused") && !any("silent")) {
        this.wire.tell({ kind: "refused", error: forbidden.error });
        return;
      }
      if (any("refused") && !this.#told) {
        this.#told = true;
        this.wire.tell({ kind: "news", message: `waiting for a sidecar: ${troubles}` });
      }
      this.wire.tell({ kind: "down", message: troubles });
      await sleep(roundMs);
    }
  }

  /** Connects to a sidecar, uses it for as long as it works, and then closes the connection. */
  async #connect(endpoint: Endpoint): Promise<void> {
    const channel = new Channel(endpoint, this.headers, true);
    const endpointConn = { worked: false, ended: false, silence: 0, age: 0 };
    // If every sidecar connects and then times out, double the limit. The likely cause is a slow network on which a
    // large value is delaying the answers to pings.
    const maxSilence = minSilentPings << Math.min(Math.floor(this.#briefConnections / this.endpoints.length), 5);
    await new Promise<void>((resolve) => {
      const leave = (end: End): void => {
        if (endpointConn.ended) return;
        endpointConn.ended = true;
        this.#why ||= end.why;
        if (endpointConn.worked) {
          const wasBrief = end.kind === "silent" && endpointConn.age <= 2 * maxSilence;
          this.#briefConnections = wasBrief ? this.#briefConnections + 1 : 0;
          this.wire.left(end.why);
        } else {
          this.#round.set(endpoint.address, end);
        }
        clearInterval(watch);
        stream.cancel();
        channel.close();
        for (const socket of sockets.splice(0)) socket.destroy();
        resolve();
      };
      const stream = channel.open(
        attachPath,
        (bytes) => {
          if (endpointConn.ended) return;
          endpointConn.silence = -1;
          const refusal = fromBinary(AttachResponseSchema, bytes).replies.find(
            ({ id, response }) => id === pingId && response.case === "refusal",
          )?.response;
          if (refusal?.case === "refusal") {
            leave({ kind: "refused", why: refusal.value.message });
          } else if (endpointConn.worked) {
            this.wire.tell({ kind: "batch", bytes });
          } else {
            endpointConn.worked = true;
            this.#noteConnected(endpoint);
            this.wire.arrived(channel, stream);
          }
        },
        (end) => {
          const error = errorOf(end);
          const why =
            (error.status || endpointConn.worked ? undefined : advice(endpoint, error.message)) ??
            (error.message || "the stream ended");
          if (!error.status) leave({ kind: "broken", why });
          else if (end.code === status.UNAUTHENTICATED) leave({ kind: "forbidden", why, error });
          else leave({ kind: "refused", why });
        },
      );
      const watch = setInterval(() => {
        endpointConn.age++;
        endpointConn.silence++;
        if (endpointConn.silence < maxSilence) stream.write(ping);
        else leave({ kind: "silent", why: `it was silent for ${(maxSilence * pingMs) / 1000}s` });
      }, pingMs);
      stream.write(ping);
    });
  }

  #noteConnected(endpoint: Endpoint): void {
    if (endpoint !== this.#last) {
      this.wire.tell({
        kind: "news",
        message: `moved to the sidecar at ${endpoint.address} from ${this.#last.address}: ${this.#why}`,
      });
    }
    this.#last = endpoint;
    this.#why = "";
    this.#told = false;
    this.#round.clear();
  }
}
