// Recognizes a callback that only maps one value to another, such as `(text) => ({ kind: "reply", text })`.
//
// No code can observe whether or when such a callback runs, so the SDK may delay it or call it twice. Any other
// callback may be how the code acts on a signal, for example by setting a flag. Only the source text shows which kind
// it is. In any doubt, a callback does not count as a mapping.

const conversions = new Set<unknown>([String, Number, Boolean, JSON.parse]);

/** Matches a string or a template. */
const literal = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`/g;
/** Matches the head of a function whose parameters have no defaults. */
const head = /^(?:function\s*[\w$]*\s*)?(?:\([\w$\s{}[\],:.]*\)|[\w$]+)\s*(?:=>|(?=\{))/;
/** Matches an assignment, a keyword that acts, or a comment or regular expression that could hide either. */
const action = /<<=|>>=|(?<![=!<>])=(?!=)|\+\+|--|\/|[\w$)\]]\s*`|\b(?:await|yield|new|delete|throw|import)\b/;
/** Matches a call of anything, once the harmless ones have been taken out. */
const call = /[\w$)\].]\s*\(/;
const harmlessCall =
  /(?<![\w$.])(?:return|typeof|if|String|Number|Boolean|JSON\.parse|JSON\.stringify)\s*\(|\.(?:trim|toLowerCase|toUpperCase|startsWith|endsWith|includes)\(/g;

export function isMapping(callback: unknown): boolean {
  if (typeof callback !== "function" || conversions.has(callback)) return true;
  const source = Function.prototype.toString.call(callback);
  if (source.includes("[native code]") || source.startsWith("async") || !head.test(source)) return false;
  const body = source
    .replace(head, "")
    .replace(literal, (text) => (text.startsWith("`") && text.includes("${") ? text : text.charAt(0)));
  return !action.test(body) && !call.test(body.replace(harmlessCall, ",("));
}
