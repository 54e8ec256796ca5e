// Hosts the workflow on Stepkeep.

import { Client, run } from "stepkeep";

import type { System, Workflow } from "./workflow.js";

export function openStepkeep(address: string, workflow: Workflow): System {
  const client = new Client(address);
  const durably = (i: number) => run("step", () => workflow.step(i));
  return {
    run: (id, steps) => client.execute(id, () => workflow.body(steps, durably), { name: "bench", input: steps }),
    close: () => client.close(),
  };
}
