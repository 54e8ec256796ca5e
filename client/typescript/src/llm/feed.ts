import { Condition } from "../base/abort.js";

/** The body of a response. Its writer never waits, and its error comes only after the bytes before it. */
export class Feed {
  /** Counts the bytes that have been read. */
  given = 0;
  /** Whether its reader has come to the end, or has closed it. */
  closed = false;
  readonly #unread: Uint8Array[] = [];
  readonly #changed = new Condition();
  #isCut = false;
  #end: { error?: Error; beforeError?: () => Promise<void> } | undefined;

  write(bytes: Uint8Array): void {
    // A Buffer's slice is no copy, which a reader counts on.
    if (bytes.length > 0 && !this.#end && !this.#isCut) this.#unread.push(new Uint8Array(bytes));
    this.#changed.changed();
  }

  /** Drops what is unread, and whatever is written later. */
  cut(): void {
    this.#isCut = true;
    this.#unread.length = 0;
  }

  /** Returns as much of the whole body as its reader can get. */
  readable(whole: Buffer): Buffer {
    return this.#isCut ? whole.subarray(0, this.given) : whole;
  }

  /** Ends the body, unless it has already ended. `beforeError` runs when the reader reaches the error. */
  end(error?: Error, beforeError?: () => Promise<void>): void {
    this.#end ??= { error, beforeError };
    this.#changed.changed();
  }

  stream(leave: () => Promise<void>): ReadableStream<Uint8Array> {
    return new ReadableStream(
      {
        cancel: () => {
          this.closed = true;
          return leave();
        },
        pull: (controller) => this.#pull(controller),
      },
      { highWaterMark: 0 },
    );
  }

  async #pull(controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    await this.#changed.until(() => this.#unread.length > 0 || this.#end !== undefined);
    if (this.closed) return;
    const bytes = this.#unread.shift();
    if (bytes) {
      this.given += bytes.length;
      controller.enqueue(bytes);
      return;
    }
    this.closed = true;
    if (!this.#end?.error) {
      controller.close();
      return;
    }
    await this.#end.beforeError?.();
    controller.error(this.#end.error);
  }
}
