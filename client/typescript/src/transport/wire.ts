// The thread that owns a client's connection. It renews leases, answers the sidecar's pings and reconnects, none of
// which may wait for a step that blocks the main event loop. It moves bytes, and reads only the answers to its own
// pings.
import { parentPort, workerData } from "node:worker_threads";

import { status } from "@grpc/grpc-js";

import { Watcher } from "./board.js";
import { attachPath, Channel, errorOf, storeKey, type Stream } from "./channel.js";
import { joined, type Notice, type Order, type RpcEnd, type Setup } from "./messages.js";

const reopenMs = 50;

const { access, board } = workerData as Setup;
const { endpoints, token, store } = access;
const headers: Record<string, string> = token ? { authorization: `Bearer ${token}` } : {};
if (store) headers[storeKey] = store;

const repeats = new Map<bigint, Uint8Array>();
const cancels = new Map<bigint, () => void>();
/** Each of these ends one rpc after a failover. */
const cutOffs = new Set<(message: string) => void>();
let channel: Channel | undefined;
let attached: Stream | undefined;
let streams = 0;
// A call that finds no stream is dropped. The main thread sends it again when it hears that the stream has broken.
const watcher = new Watcher(board, (bytes) => attached?.write(bytes));

/** The batches of replies that have arrived in this turn of the event loop. They cross to the main thread as one. */
let replies: Uint8Array[] = [];

function tell(notice: Notice): void {
  if (notice.kind === "batch") {
    if (replies.length === 0) setImmediate(passReplies);
    replies.push(notice.bytes);
    return;
  }
  passReplies(); // The main thread must get them before it hears that their stream has broken.
  parentPort?.postMessage(notice);
}

function passReplies(): void {
  if (replies.length === 0) return;
  const notice: Notice = { kind: "batch", bytes: joined(replies) };
  replies = [];
  parentPort?.postMessage(notice);
}

function up(stream: Stream): void {
  attached = stream;
  for (const bytes of repeats.values()) stream.write(bytes);
  streams++;
  tell({ kind: "up", stream: streams, store: headers[storeKey] ?? "" });
}

function attachToOne(): void {
  channel ??= new Channel(endpoints[0], headers);
  const only = channel;
  const stream = only.open(
    attachPath,
    (bytes) => {
      if (attached === stream) tell({ kind: "batch", bytes });
    },
    (end) => {
      const error = errorOf(end);
      const refused = attached !== stream && error.status !== undefined;
      attached = undefined;
      tell(refused ? { kind: "refused", error } : { kind: "down", message: end.details });
      if (!refused || end.code === status.UNAVAILABLE) setTimeout(attachToOne, reopenMs);
    },
  );
  // Only a sidecar sends headers; another gRPC server ends the stream.
  stream.on("metadata", () => {
    only.waitForReady = true;
    up(stream);
  });
}

// failover.js is loaded only when needed, because its message types would slow every client's start.
const failover =
  endpoints.length === 1
    ? undefined
    : new (await import("./failover.js")).Failover(endpoints, headers, {
        tell,
        arrived(to, stream) {
          channel = to;
          up(stream);
        },
        left(message) {
          channel = undefined;
          attached = undefined;
          tell({ kind: "down", message });
          for (const cutOff of cutOffs) cutOff(message);
        },
      });

function attach(): void {
  if (failover) void failover.run();
  else attachToOne();
}

function rpc({ id, path, requests, firstOnly }: Order & { kind: "rpc" }): void {
  const responses: Uint8Array[] = [];
  const finish = (error?: RpcEnd["error"]): void => {
    cutOffs.delete(cutOff);
    if (cancels.delete(id)) tell({ kind: "rpc", id, responses, error });
  };
  const cutOff = (message: string): void => {
    finish({ message, unavailable: true, status: undefined });
    stream?.cancel();
  };
  const stream = channel?.open(
    path,
    (bytes) => {
      responses.push(bytes);
      if (!firstOnly) return;
      finish();
      stream?.cancel();
    },
    (end) => {
      finish(end.code === status.OK ? undefined : errorOf(end));
    },
  );
  cancels.set(id, () => {
    stream?.cancel();
  });
  if (!stream) {
    cutOff("no sidecar is in use");
    return;
  }
  cutOffs.add(cutOff);
  for (const request of requests) stream.write(request);
  stream.end();
}

parentPort?.on("message", (order: Order) => {
  switch (order.kind) {
    case "batch":
      if (order.stream === streams) attached?.write(order.bytes);
      break;
    case "repeat": {
      const timer = setInterval(() => attached?.write(order.bytes), order.everyMs);
      repeats.set(order.id, order.bytes);
      cancels.set(order.id, () => {
        clearInterval(timer);
      });
      break;
    }
    case "rpc":
      rpc(order);
      break;
    case "attach":
      attach();
      break;
    case "watch":
      watcher.wake();
      break;
    case "cancel":
      cancels.get(order.id)?.();
      cancels.delete(order.id);
      repeats.delete(order.id);
  }
});

tell({ kind: "started" });
attach();
