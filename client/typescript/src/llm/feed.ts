import { Condition } from "../abort.js";

/** The body of a response. Its writer never waits, and its error comes only after the bytes before it. */
export class Feed {
  readonly #unread: Uint8Array[] = [];
  readonly #changed = new Condition();
  #end: { error?: Error } | undefined;

  write(bytes: Uint8Array): void {
    if (bytes.length > 0 && !this.#end) this.#unread.push(new Uint8Array(bytes)); // a Buffer's slice is no copy, which a reader counts on
    this.#changed.changed();
  }

  /** The first end stands. */
  end(error?: Error): void {
    this.#end ??= { error };
    this.#changed.changed();
  }

  stream(cancel: () => Promise<void>): ReadableStream<Uint8Array> {
    return new ReadableStream({
      cancel,
      pull: async (controller) => {
        await this.#changed.until(() => this.#unread.length > 0 || this.#end !== undefined);
        const bytes = this.#unread.shift();
        if (bytes) controller.enqueue(bytes);
        else if (this.#end?.error) controller.error(this.#end.error);
        else controller.close();
      },
    }, { highWaterMark: 0 });
  }
}
