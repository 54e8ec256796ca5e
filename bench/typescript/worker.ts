// Runs batches of workflows for the Go worker, which describes the messages in cmd/worker/foreign.go.

import { Console } from "node:console";
import { createInterface } from "node:readline";

import { nanoseconds, Workflow, type System } from "./workflow.js";

interface Setup {
  peer: string;
  target: string;
  results: string[];
}

interface Batch {
  ids: string[];
  steps: number;
}

// Only the system that is measured is imported, so that the other adds no memory and no timers.
async function openSystem({ peer, target }: Setup, workflow: Workflow): Promise<System> {
  switch (peer) {
    case "stepkeep-typescript": {
      const { openStepkeep } = await import("./on-stepkeep.js");
      return openStepkeep(target, workflow);
    }
    case "dbos-typescript-postgres": {
      const { openDBOS } = await import("./on-dbos.js");
      return openDBOS(target, workflow);
    }
    default:
      throw new Error(`no TypeScript system is named '${peer}'; see bench/README.md`);
  }
}

// Standard output is for the outcomes, so whatever a library logs goes to standard error.
globalThis.console = new Console(process.stderr);

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const firstLine = await lines.next();
const setup: Setup = JSON.parse(firstLine.value);
const workflow = new Workflow(setup.results);
const system = await openSystem(setup, workflow);

for await (const line of lines) {
  const batch: Batch = JSON.parse(line);
  workflow.executed = 0;
  workflow.gapsNs = [];
  const start = performance.now();
  await Promise.all(batch.ids.map((id) => system.run(id, batch.steps)));
  const outcome = {
    wallNs: nanoseconds(performance.now() - start),
    gapsNs: workflow.gapsNs,
    executed: workflow.executed,
    runtime: `Node ${process.versions.node}`,
  };
  process.stdout.write(JSON.stringify(outcome) + "\n");
}
await system.close();
