// The thread that owns a client's connection. It renews leases, answers the sidecar's pings and reconnects,
// none of which may wait for a step that blocks the main event loop. It moves bytes, and reads none of them.
import { isIP } from "node:net";
import { checkServerIdentity } from "node:tls";
import { parentPort, workerData } from "node:worker_threads";

import { Client, credentials, Metadata, status, type ClientDuplexStream, type StatusObject, type VerifyOptions } from "@grpc/grpc-js";

import type { Access } from "./access.js";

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
  /** Ends a repeat or an rpc. */
  | { kind: "cancel"; id: bigint };

export interface RpcEnd {
  responses: Uint8Array[];
  error?: { message: string; unavailable: boolean; status: Uint8Array | undefined };
}

/** What this thread sends. */
export type Notice =
  | { kind: "started" }
  | { kind: "up"; stream: number }
  | { kind: "down"; message: string }
  /** The sidecar has not let a stream in. */
  | { kind: "refused"; error: NonNullable<RpcEnd["error"]> }
  | { kind: "batch"; bytes: Uint8Array }
  | ({ kind: "rpc"; id: bigint } & RpcEnd);

type Stream = ClientDuplexStream<Uint8Array, Uint8Array>;

const reopenMs = 50;

const { target, token, tls } = workerData as Access;
const pem = (text: string | undefined): Buffer | null => (text ? Buffer.from(text) : null);

// TLS cannot announce an IP address, as gRPC would, so a name is announced and the certificate checked against the address.
const host = /^dns:\[?(.*?)]?:\d+$/.exec(target)?.[1] ?? "localhost";
const verify: VerifyOptions = { checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate) };

const channel = new Client(target, tls ? credentials.createSsl(pem(tls.ca), pem(tls.key), pem(tls.cert), verify) : credentials.createInsecure(), {
  ...(tls && isIP(host) > 0 && { "grpc.ssl_target_name_override": "sidecar" }),
  // A restarted sidecar keeps a local stream's leases for only two seconds.
  "grpc.initial_reconnect_backoff_ms": 50,
  "grpc.max_reconnect_backoff_ms": 250,
  "grpc.keepalive_time_ms": 20_000,
  "grpc.keepalive_timeout_ms": 20_000,
  "grpc.enable_http_proxy": 0,
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
  "grpc.service_config_disable_resolution": 1,
  "grpc-node.flow_control_window": 4 << 20,
  "grpc-node.max_session_memory": Number.MAX_SAFE_INTEGER,
});

const repeats = new Map<bigint, Uint8Array>();
const cancels = new Map<bigint, () => void>();
let attached: Stream | undefined;
let streams = 0;

function tell(notice: Notice): void {
  parentPort?.postMessage(notice);
}

/** On the wire every kind of call is a two-way stream. */
function open(path: string, onResponse: (bytes: Uint8Array) => void, onEnd: (end: StatusObject) => void): Stream {
  const serialize = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  // Until the first contact a failure must show, since it names the cause.
  const metadata = new Metadata({ waitForReady: streams > 0 });
  if (token) metadata.set("authorization", `Bearer ${token}`);
  const stream = channel.makeBidiStreamRequest<Uint8Array, Uint8Array>(path, serialize, (bytes) => bytes, metadata);
  stream.on("data", onResponse);
  stream.on("error", onEnd);
  stream.on("status", (end: StatusObject) => {
    if (end.code !== status.OK) return;
    if (stream.readableEnded) onEnd(end);
    else stream.on("end", () => { onEnd(end); });
  });
  return stream;
}

function errorOf(end: StatusObject): NonNullable<RpcEnd["error"]> {
  const details = end.metadata.get("grpc-status-details-bin")[0] as Buffer | undefined;
  // A sidecar that dies in the middle of a call shows as any of these.
  const unavailable = !details && [status.UNAVAILABLE, status.CANCELLED, status.INTERNAL].includes(end.code);
  return { message: end.details, unavailable, status: details };
}

function attach(): void {
  const stream = open("/stepkeep.v1.AgentService/Attach", (bytes) => {
    if (attached === stream) tell({ kind: "batch", bytes });
  }, (end) => {
    const error = errorOf(end);
    const refused = attached !== stream && error.status !== undefined;
    attached = undefined;
    tell(refused ? { kind: "refused", error } : { kind: "down", message: end.details });
    if (!refused || end.code === status.UNAVAILABLE) setTimeout(attach, reopenMs);
  });
  // Only a sidecar sends headers; another gRPC server ends the stream.
  stream.on("metadata", () => {
    attached = stream;
    for (const bytes of repeats.values()) stream.write(bytes);
    tell({ kind: "up", stream: ++streams });
  });
}

function rpc({ id, path, requests, firstOnly }: Order & { kind: "rpc" }): void {
  const responses: Uint8Array[] = [];
  const finish = (error?: RpcEnd["error"]): void => {
    if (cancels.delete(id)) tell({ kind: "rpc", id, responses, error });
  };
  const stream = open(path, (bytes) => {
    responses.push(bytes);
    if (!firstOnly) return;
    finish();
    stream.cancel();
  }, (end) => {
    finish(end.code === status.OK ? undefined : errorOf(end));
  });
  cancels.set(id, () => { stream.cancel(); });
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
      cancels.set(order.id, () => { clearInterval(timer); });
      break;
    }
    case "rpc":
      rpc(order);
      break;
    case "attach":
      attach();
      break;
    case "cancel":
      cancels.get(order.id)?.();
      cancels.delete(order.id);
      repeats.delete(order.id);
  }
});

tell({ kind: "started" });
attach();
