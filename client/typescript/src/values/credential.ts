// Knows a credential by its name, so that none is recorded.

export const mask = "[hidden]";

/** The name of a header or a query parameter that may hold a credential. It leaves page_token and the like, which say what is asked for. */
export const credential = /auth|cookie|credential|password|secret|signature|key$|^(sig|token)$|(access|api|security|session)[-_]?token$/i;
/** It takes in an ampersand as HTML and JSON escape it. */
const parameter = /([?&](?:amp;)?|\\u0026)([\w.-]+)=[^\s&"'<>#\\]+/g;
const password = /(:\/\/[^\s/:@]*:)[^\s/?#"]+@/g;

/** Bounds what a process remembers of keys that rotate. */
const maxKeysInPaths = 256;
/** The newest is last. */
let keysInPaths: string[] = [];

/**
 * Has `hideInUrls` hide a key that a request has in its path. No name marks it there, and HTTP clients put the URL in
 * errors that the caller may go on to record.
 */
export function noteInPath(key: string): void {
  keysInPaths = [...keysInPaths.filter((known) => known !== key), key].slice(-maxKeysInPaths);
}

/** The URLs stay URLs, which is why a password gets no brackets. */
export function hideInUrls(text: string): string {
  for (const key of keysInPaths) text = text.replaceAll(key, mask);
  return text.replace(password, "$1hidden@").replace(parameter, (match, before: string, name: string) => (credential.test(name) ? `${before}${name}=${mask}` : match));
}

const credentialField = /token$|passw|passphrase|pwd|^pass$|bearer|jwt/i;
const authorization = /\b(Bearer|Basic) [\w.~+/=-]{16,}/g;

/** Returns the value of an error's field as it may be recorded. A flag such as `authenticated` gives nothing away. */
export function hideField<T>(name: string, value: T): T | string {
  if (value === null || typeof value === "boolean") return value;
  if (credential.test(name) || credentialField.test(name)) return mask;
  return typeof value === "string" ? hideInUrls(value).replace(authorization, `$1 ${mask}`) : value;
}
