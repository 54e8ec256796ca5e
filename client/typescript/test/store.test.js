import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, run } from "stepkeep";

import { directory, quiet, Sidecar } from "./fixture.js";

const refusal = { reason: "forbidden", message: /another store/ };

async function started(t) {
  const sidecar = await new Sidecar().start();
  t.after(() => sidecar.kill());
  return sidecar;
}

function payer(t, address) {
  const client = new Client(address, quiet);
  t.after(() => client.close());
  const charge = t.mock.fn(() => "ch_1");
  return {
    pay: () => client.execute("order", () => run("charge", charge, { atMostOnce: true })),
    charges: () => charge.mock.callCount(),
  };
}

test("a sidecar that comes back with another store refuses the client", async (t) => {
  const sidecar = await started(t);
  const { pay, charges } = payer(t, sidecar.address);
  await pay();
  await sidecar.kill();
  sidecar.data = directory();
  await sidecar.start();
  await assert.rejects(pay(), refusal);
  assert.equal(charges(), 1);
});

test("a client does not fail over to another store", async (t) => {
  const [own, other] = [await started(t), await started(t)];
  const { pay, charges } = payer(t, `${own.address},${other.address}`);
  await pay();
  await own.kill();
  await assert.rejects(pay(), refusal);
  assert.equal(charges(), 1);
});

test("the environment pins a store", async (t) => {
  const [own, other] = [await started(t), await started(t)];
  process.env.STEPKEEP_STORE_ID = (await own.json("health")).store_id;
  t.after(() => delete process.env.STEPKEEP_STORE_ID);
  await assert.rejects(payer(t, other.address).pay(), refusal);
  assert.equal(await payer(t, own.address).pay(), "ch_1");
});
