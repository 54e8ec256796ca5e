// Recognizes a request for a credential, and a reply that issues one.
import { mask } from "../values/credential.js";
import { messageIn, type Message } from "./stream.js";

const exchangePath =
  /\/oauth2?\/(v[\d.]+\/)?token$|:generateAccessToken$|\/realtime\/(client_secrets|(transcription_)?sessions)$/;
const grantInForm = /^([^\s&]*&)*grant_type=/;
/** The clouds' identity services ask for these. */
const identityHeaders = ["metadata", "metadata-flavor", "x-identity-header"];
const tokens = ["access_token", "accessToken", "refresh_token", "refreshToken", "id_token"];

/**
 * Returns whether a request is a credential exchange, which is never a step. Its reply is a secret that expires, and a
 * library makes it only when its process has no fresh token.
 */
export function isExchange(request: Request, body: Buffer): boolean {
  if (exchangePath.test(new URL(request.url).pathname) || identityHeaders.some((name) => request.headers.has(name))) {
    return true;
  }
  const text = body.toString();
  const asked = messageIn(text);
  return asked ? "grant_type" in asked || "grantType" in asked : grantInForm.test(text);
}

/** Returns what to record of a reply that issues tokens although its request did not look like an exchange. */
export function withoutTokens(message: Message = {}): Buffer | undefined {
  const hidden = tokens.filter((name) => typeof message[name] === "string").map((name) => [name, mask] as const);
  return hidden.length > 0 ? Buffer.from(JSON.stringify({ ...message, ...Object.fromEntries(hidden) })) : undefined;
}
