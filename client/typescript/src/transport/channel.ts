import { isIP } from "node:net";
import { checkServerIdentity } from "node:tls";

import {
  Client,
  credentials,
  Metadata,
  status,
  type ClientDuplexStream,
  type StatusObject,
  type VerifyOptions,
} from "@grpc/grpc-js";

import type { Endpoint } from "./access.js";
import type { RpcEnd } from "./messages.js";

export type Stream = ClientDuplexStream<Uint8Array, Uint8Array>;

export const attachPath = "/stepkeep.v1.AgentService/Attach";

export const storeKey = "stepkeep-store";

/** A proxy that resets a stream, or a sidecar that dies in one, shows as any of these. */
const cutShort = [
  status.UNAVAILABLE,
  status.CANCELLED,
  status.INTERNAL,
  status.UNKNOWN,
  status.DEADLINE_EXCEEDED,
  status.ABORTED,
];

const options = {
  // A restarted sidecar keeps a local stream's leases for only two seconds.
  "grpc.initial_reconnect_backoff_ms": 50,
  "grpc.max_reconnect_backoff_ms": 250,
  "grpc.keepalive_time_ms": 20_000,
  "grpc.keepalive_timeout_ms": 20_000,
  "grpc.use_local_subchannel_pool": 1,
  "grpc.enable_http_proxy": 0,
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
  "grpc.service_config_disable_resolution": 1,
  "grpc-node.flow_control_window": 4 << 20,
  "grpc-node.max_session_memory": Number.MAX_SAFE_INTEGER,
};

const pem = (text: string | undefined): Buffer | null => (text ? Buffer.from(text) : null);

/** A gRPC connection to one sidecar, which carries bytes. */
export class Channel {
  /**
   * Whether a call waits for the connection. Before the first contact it must fail at once, because its error names the
   * cause.
   */
  waitForReady = false;
  readonly #client: Client;

  /**
   * @param headers Sent with every call. All of a client's channels share them, and add the ID of the first store that
   * answers.
   */
  constructor(
    { target, tls }: Endpoint,
    readonly headers: Record<string, string>,
    readonly failsOver = false,
  ) {
    // TLS cannot announce an IP address, as gRPC would, so a name is announced and the certificate checked against the
    // address.
    const host = /^dns:\[?(.*?)]?:\d+$/.exec(target)?.[1] ?? "localhost";
    const verify: VerifyOptions = { checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate) };
    this.#client = new Client(
      target,
      tls ? credentials.createSsl(pem(tls.ca), pem(tls.key), pem(tls.cert), verify) : credentials.createInsecure(),
      {
        ...(tls && isIP(host) > 0 && { "grpc.ssl_target_name_override": "sidecar" }),
        ...options,
      },
    );
  }

  /** Opens a call. On the wire, every kind of call is a bidirectional stream. */
  open(path: string, onResponse: (bytes: Uint8Array) => void, onEnd: (end: StatusObject) => void): Stream {
    const serialize = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    const metadata = new Metadata({ waitForReady: this.waitForReady });
    for (const [key, value] of Object.entries(this.headers)) metadata.set(key, value);
    if (this.failsOver) metadata.set("stepkeep-failover", "true");
    const stream = this.#client.makeBidiStreamRequest<Uint8Array, Uint8Array>(
      path,
      serialize,
      (bytes) => bytes,
      metadata,
    );
    stream.on("metadata", (header: Metadata) => {
      for (const store of header.get(storeKey)) this.headers[storeKey] ??= store.toString();
    });
    stream.on("data", onResponse);
    stream.on("error", onEnd);
    stream.on("status", (end: StatusObject) => {
      if (end.code !== status.OK) return;
      if (stream.readableEnded) {
        onEnd(end);
      } else {
        stream.on("end", () => {
          onEnd(end);
        });
      }
    });
    return stream;
  }

  close(): void {
    this.#client.close();
  }
}

export function errorOf(end: StatusObject): NonNullable<RpcEnd["error"]> {
  const details = end.metadata.get("grpc-status-details-bin")[0] as Buffer | undefined;
  const unavailable = !details && cutShort.includes(end.code);
  return { message: end.details, unavailable, status: details };
}
