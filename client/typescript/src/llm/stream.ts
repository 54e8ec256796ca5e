// Finds the last event of a streamed reply.

export type Message = Record<string, unknown>;

/** Returns the JSON object in a reply or an event, if that is what it holds. */
export function messageIn(data: string): Message | undefined {
  try {
    return /^\s*\{/.test(data) ? (JSON.parse(data) as Message) : undefined;
  } catch {
    return undefined;
  }
}

/** Returns a colon and the message of an error event, if it has one. */
function reasonIn(event: Message = {}): string {
  const holders = [event.error, (Object(event.response) as Message).error, event];
  const text = holders.map((holder) => (Object(holder) as Message).message).find((found) => typeof found === "string");
  return text ? `: ${text}` : "";
}

interface Event {
  raw: Buffer;
  data: string;
  /** Set for whatever follows the last whole event. */
  atEnd: boolean;
}

async function* eventsIn(body: AsyncIterable<Uint8Array>, ndjson: boolean): AsyncGenerator<Event> {
  const pieces: Uint8Array[] = [];
  const lines: Buffer[] = [];
  const take = (atEnd: boolean): Event => ({
    data: lines
      .map(String)
      .map((line) => (line.startsWith("data:") ? line.slice(5) : ndjson ? line : ""))
      .join("")
      .trim(),
    raw: Buffer.concat(lines.splice(0)),
    atEnd,
  });
  for await (let chunk of body) {
    for (let end; (end = chunk.indexOf(10) + 1) > 0; chunk = chunk.subarray(end)) {
      const line = Buffer.concat([...pieces.splice(0), chunk.subarray(0, end)]);
      lines.push(line);
      if (ndjson || line.every((c) => c <= 32)) yield take(false);
    }
    pieces.push(chunk);
  }
  lines.push(Buffer.concat(pieces));
  yield take(true);
}

/**
 * Calls `pass` with every event but the last, which it returns. In the formats of OpenAI, Anthropic and Ollama an event
 * says that it is the last. In any other, each event waits for the next, since it may be.
 */
export async function readStream(
  body: AsyncIterable<Uint8Array>,
  ndjson: boolean,
  note: (message?: Message) => void,
  pass: (event: Buffer) => void,
): Promise<{ last: Buffer; failed: boolean; reason: string }> {
  const held: Buffer[] = [];
  let known = false;
  let begun = false; // whether an event has been more than a sign of life
  for await (const { raw, data, atEnd } of eventsIn(body, ndjson)) {
    const message = messageIn(data);
    const [kind, done] = [String(message?.type), data === "[DONE]" || (ndjson && message?.done === true)];
    if (data && kind !== "ping") {
      if (atEnd && !message && !done) break;
      held.splice(0).forEach(pass);
      begun = true;
    }
    held.push(raw);
    note(message);
    known ||= ndjson
      ? message?.done === false
      : message?.choices != null || kind === "message_start" || kind.startsWith("response.");
    const failed = message?.error != null || kind === "error" || kind === "response.failed";
    const lags = begun && !known;
    if (
      failed ||
      done ||
      ["message_stop", "response.completed", "response.incomplete"].includes(kind) ||
      (atEnd && lags)
    ) {
      return { last: Buffer.concat(held), failed, reason: failed ? reasonIn(message) : "" };
    }
    if (!atEnd && !lags) held.splice(0).forEach(pass);
  }
  throw new Error("the stream ended before its last event");
}
