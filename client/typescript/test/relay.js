import { once } from "node:events";
import { connect, createServer } from "node:net";

/** Another loopback address for a sidecar, which a test can cut or stall. */
export class Relay {
  #sockets = new Set();
  #cut = false;
  #allowance = Infinity;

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
    from.on("data", (bytes) => ((this.#allowance -= bytes.length) < 0 ? from.pause() : to.write(bytes)));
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
