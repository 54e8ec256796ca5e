// A payment workflow, written with the language's own concurrency and timeouts, that kills itself at a given point.
// Its ledger is the world: it has each effect, and each thing that the code saw.
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { Client, run, sleep } from "stepkeep";

class SoldOut extends Error {
  constructor(remedy) {
    super("sold out");
    this.remedy = remedy;
  }
}

export async function book(ledger, killAt) {
  // On a later run everything is the other way round, and only the record can make it end as the first would have.
  const isFirstRun = !existsSync(ledger);
  appendFileSync(ledger, "");

  let points = 0;
  function point() {
    if (++points === killAt) process.kill(process.pid, "SIGKILL");
  }

  function note(line) {
    appendFileSync(ledger, `${line}\n`);
    point();
  }

  /** Returns a body that is slow on the first run and quick on the others, or the reverse. */
  function takes(slowAtFirst, end) {
    return async () => {
      point();
      await setTimeout(slowAtFirst === isFirstRun ? 60 : 0);
      point();
      return end();
    };
  }

  function pay(what) {
    note(`saw ${what}`);
    return run(
      "pay",
      ({ idempotencyKey }) => {
        point();
        note(`paid ${what} ${idempotencyKey}`);
        return what;
      },
      {
        input: what,
        reconcile: ({ idempotencyKey }) => ({
          happened: readFileSync(ledger, "utf8").includes(idempotencyKey),
          result: what,
        }),
      },
    );
  }

  const quote = await Promise.race(
    ["a", "b"].map((airline) =>
      run(
        "quote",
        takes(airline === "a", () => airline),
        { input: airline },
      ),
    ),
  );
  const fare = await pay(`fare-${quote}`);

  const soldOut = (remedy) => () => Promise.reject(new SoldOut(remedy));
  const remedy = await Promise.all([
    run("hotel", takes(true, soldOut("voucher"))),
    run("car", takes(false, soldOut("refund"))),
  ]).catch((error) => (error instanceof SoldOut ? pay(`remedy-${error.remedy}`) : Promise.reject(error)));

  const check = ({ signal }) => (point(), setTimeout(isFirstRun ? 60_000 : 0, "card", { signal }));
  const method = await run("fraud-check", check, { signal: AbortSignal.timeout(isFirstRun ? 50 : 60_000) }).catch(
    (error) => (error.name === "AbortError" ? "invoice" : Promise.reject(error)),
  );
  const fee = await pay(`fee-${method}`);
  await sleep("settle", 1);
  point();
  return [fare, remedy, fee];
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [id, ledger, killAt] = process.argv.slice(2);
  await new Client().execute(id, () => book(ledger, Number(killAt)));
}
