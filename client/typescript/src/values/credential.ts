// Recognizes credentials by their names, so that none is recorded.

export const mask = "[hidden]";

/**
 * Matches the name of a header or query parameter that may hold a credential. It does not match names such as
 * page_token, which are part of what a request asks for.
 */
export const credential =
  /auth|cookie|credential|password|secret|signature|key$|^(sig|token)$|(access|api|security|session)[-_]?token$/i;
/** Matches a query parameter, including one after an ampersand that HTML or JSON has escaped. */
const parameter = /([?&](?:amp;)?|\\u0026)([\w.-]+)=[^\s&"'<>#\\]+/g;
const password = /(:\/\/[^\s/:@]*:)[^\s/?#"]+@/g;

/** Bounds what a process remembers of keys that rotate. */
const maxKeysInPaths = 256;
/** The newest is last. */
let keysInPaths: string[] = [];

/**
 * Makes `hideInUrls` hide a key that appears in a request's path. No name identifies the key there, and HTTP clients
 * put the URL in errors that may later be recorded.
 */
export function noteInPath(key: string): void {
  keysInPaths = [...keysInPaths.filter((known) => known !== key), key].slice(-maxKeysInPaths);
}

/** Hides credentials in any URLs in the text. A password's mask has no brackets, so that the URL stays valid. */
export function hideInUrls(text: string): string {
  for (const key of keysInPaths) text = text.replaceAll(key, mask);
  return text
    .replace(password, "$1hidden@")
    .replace(parameter, (match, before: string, name: string) =>
      credential.test(name) ? `${before}${name}=${mask}` : match,
    );
}

const credentialField = /token$|passw|passphrase|pwd|^pass$|bearer|jwt/i;
const authorization = /\b(Bearer|Basic) [\w.~+/=-]{16,}/g;

/** Returns the value of an error's field as it may be recorded. A flag such as `authenticated` gives nothing away. */
export function hideField<T>(name: string, value: T): T | string {
  if (value === null || typeof value === "boolean") return value;
  if (credential.test(name) || credentialField.test(name)) return mask;
  return typeof value === "string" ? hideInUrls(value).replace(authorization, `$1 ${mask}`) : value;
}
