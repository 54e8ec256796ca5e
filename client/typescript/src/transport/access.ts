import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { isIPv4 } from "node:net";
import { resolve } from "node:path";
import { createSecureContext } from "node:tls";

import { asError, invalid, quote } from "../base/errors.js";

/** Credentials and TLS settings. Passing any of the three files turns TLS on, and so does an address with tls://. */
export interface AccessOptions {
  /** The bearer token. The default is $STEPKEEP_TOKEN, or else what is in the file $STEPKEEP_TOKEN_FILE. */
  token?: string;
  /** A PEM file of the authorities to trust in place of Node's. The default is $STEPKEEP_TLS_CA. */
  tlsCa?: string;
  /** A PEM file with the client's own certificate. The default is $STEPKEEP_CLIENT_CERT. */
  clientCert?: string;
  /** The file with that certificate's key. The default is $STEPKEEP_CLIENT_KEY. */
  clientKey?: string;
  /** Lets a token go to another machine without TLS. The default is whether $STEPKEEP_INSECURE is `true`. */
  insecure?: boolean;
}

export const accessOptions = ["token", "tlsCa", "clientCert", "clientKey", "insecure"] as const;

/** One sidecar's address, as it was written and as gRPC takes it. */
export interface Endpoint {
  address: string;
  target: string;
  tls: { ca: string | undefined; cert: string | undefined; key: string | undefined } | undefined;
}

/** Validated connection settings, as the connection's thread needs them. */
export interface Access {
  endpoints: [Endpoint, ...Endpoint[]];
  token: string;
  /** The ID of the store that the client is pinned to, or "". */
  store: string;
  /**
   * The same settings for the `stepkeep` binary. They go in its environment, since other users can see its arguments.
   */
  variables: Record<string, string>;
}

/** Splits addresses at commas. Every address has a colon, so a part with none continues the unix path before it. */
function split(addresses: string): string[] {
  const found: string[] = [];
  let inPath = false;
  for (const part of addresses.split(",")) {
    if (!part.trim()) {
      inPath = false;
    } else if (inPath && !part.includes(":")) {
      found.push(`${found.pop() ?? ""},${part}`);
    } else {
      found.push(part);
      inPath = part.trim().startsWith("unix:");
    }
  }
  return found.length > 0 ? found.map((address) => address.trim()) : [addresses];
}

function parse(address: string): { target: string; local: boolean } {
  const path = /^unix:(?:\/\/)?(.*)$/s.exec(address)?.[1];
  if (path) return { target: `unix:${path}`, local: true };
  const [, given, port] = /^(?:tls:\/\/)?(\[[^\]/]+\]|[^:/\s]*):(\d+)$/.exec(address) ?? [];
  if (given === undefined || Number(port) > 65535) {
    throw invalid(
      `${quote(address)} is not an address; use host:port, as in 127.0.0.1:7420, tls://host:port or unix:///path`,
    );
  }
  const host = given || "127.0.0.1";
  return {
    target: `dns:${host}:${Number(port)}`,
    local: host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127.")),
  };
}

function attempt<T>(what: string, code: () => T): T {
  try {
    return code();
  } catch (error) {
    throw invalid(`${what}: ${asError(error).message}`);
  }
}

function read(path: string): string {
  const bytes = attempt(`${quote(path)} cannot be read`, () => readFileSync(path));
  const text = bytes.toString(bytes[0] === 0xff ? "utf16le" : "utf8").trim(); // trim also drops a byte order mark
  if (!text) throw invalid(`${quote(path)} is empty`);
  return text;
}

function first(...values: (string | undefined)[]): string {
  return values.find(Boolean) ?? "";
}

/** Validates the connection settings. It refuses a token that would cross the network unencrypted. */
export function access(addresses: string, options: AccessOptions): Access {
  const { env } = process;
  const given = split(addresses).map((address) => ({
    address,
    ...parse(address),
    namesTls: address.startsWith("tls://"),
  }));
  const [ca = "", cert = "", key = ""] = [
    first(options.tlsCa, env.STEPKEEP_TLS_CA),
    first(options.clientCert, env.STEPKEEP_CLIENT_CERT),
    first(options.clientKey, env.STEPKEEP_CLIENT_KEY),
  ].map((path) => path && resolve(path));
  if (Boolean(cert) !== Boolean(key)) {
    throw invalid(
      "a client certificate needs both STEPKEEP_CLIENT_CERT and STEPKEEP_CLIENT_KEY, or clientCert and clientKey",
    );
  }
  const pem = (path: string): string | undefined => (path ? read(path) : undefined);
  const pems = { ca: pem(ca), cert: pem(cert), key: pem(key) };
  if (ca) attempt(`${quote(ca)} has no certificate in PEM`, () => new X509Certificate(pems.ca ?? ""));
  if (cert) attempt(`${quote(cert)} and ${quote(key)} are no certificate and key`, () => createSecureContext(pems));

  const token = (
    first(options.token, env.STEPKEEP_TOKEN) || (env.STEPKEEP_TOKEN_FILE ? read(env.STEPKEEP_TOKEN_FILE) : "")
  ).trim();
  const insecure = options.insecure ?? env.STEPKEEP_INSECURE === "true";
  if (/[^!-~]/.test(token)) {
    throw invalid(
      "the token has a space, or a character that is not ASCII; give the one word that stepkeep token add printed",
    );
  }
  const store = (env.STEPKEEP_STORE_ID ?? "").trim();
  if (/[^\da-f]/i.test(store)) {
    throw invalid("$STEPKEEP_STORE_ID is not a store's ID; give the one that stepkeep health shows");
  }
  const endpoints = given
    .filter(
      (one, i) => i === given.findIndex(({ target, namesTls }) => target === one.target && namesTls === one.namesTls),
    )
    .map(({ address, target, local, namesTls }) => {
      const tls = namesTls || ca || cert ? pems : undefined;
      if (token && !tls && !local && !insecure) {
        throw invalid(
          `the token would cross the network in the clear; use the address tls://${address}, or set STEPKEEP_INSECURE=true`,
        );
      }
      return { address, target, tls };
    });
  return {
    endpoints: endpoints as Access["endpoints"],
    token,
    store,
    variables: {
      STEPKEEP_TOKEN: token,
      STEPKEEP_TOKEN_FILE: "",
      STEPKEEP_TLS_CA: ca,
      STEPKEEP_CLIENT_CERT: cert,
      STEPKEEP_CLIENT_KEY: key,
      STEPKEEP_INSECURE: String(insecure),
    },
  };
}

/** Returns advice if gRPC's message about a failed connection suggests a TLS problem. gRPC gives no other detail. */
export function advice({ tls }: Endpoint, trouble: string): string | undefined {
  if (/wrong version number|packet length too long/i.test(trouble)) {
    return "it does not serve TLS; leave out tls:// and the certificates";
  }
  if (!/alert/i.test(trouble) && /certificate|altnames/i.test(trouble)) {
    return "its certificate is not trusted; set STEPKEEP_TLS_CA to its authority's file, and dial a name that it has";
  }
  if (!/alert|ECONNRESET|EPIPE|closed|Failed to connect|Last error: null/i.test(trouble)) return undefined;
  return tls
    ? "it hung up, and probably wants a valid client certificate; set STEPKEEP_CLIENT_CERT and STEPKEEP_CLIENT_KEY"
    : "it hung up, and probably serves TLS; use an address with tls://, and a client certificate if it needs one";
}
