import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout } from "node:timers";

/** Another loopback address for a sidecar, which a test can cut, stall or slow down. */
export class Relay {
  #sockets = new Set();
  #cut = false;
  #allowance = Infinity;
  bytesPerSecond = Infinity;

  async start(t, target) {
    const [host, port] = target.split(":");
    const server = createServer({ noDelay: true }, (near) => {
      if (this.#cut) return near.destroy();
      const far = connect({ host, port, noDelay: true });
      this.#pass(near, far);
      this.#pass(far, near);
    }).listen(0, "127.0.0.1");
    t.after(() => {
      this.cut();
      server.close();
    });
    await once(server, "listening");
    this.address = `127.0.0.1:${server.address().port}`;
    return this;
  }

  #pass(from, to) {
    this.#sockets.add(from);
    from.on("data", (bytes) => {
      if ((this.#allowance -= bytes.length) < 0) return from.pause();
      if (this.bytesPerSecond === Infinity) return to.write(bytes);
      from.pause();
      setTimeout(() => to.write(bytes, () => from.resume()), (1000 * bytes.length) / this.bytesPerSecond);
    });
    from.on("error", () => to.destroy());
    from.on("close", () => to.destroy());
  }

  /** Ends every connection, and each new one until it is mended. */
  cut() {
    this.#cut = true;
    for (const socket of this.#sockets) socket.destroy();
  }

  /** Lets so many more bytes pass, and is then like a frozen process. */
  stall(after = 0) {
    this.#allowance = after;
  }

  mend() {
    this.#cut = false;
  }
}
