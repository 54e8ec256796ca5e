// Hosts the workflow on DBOS, whose TypeScript SDK runs only on PostgreSQL.

import { DBOS } from "@dbos-inc/dbos-sdk";

import type { System, Workflow } from "./workflow.js";

export async function openDBOS(url: string, workflow: Workflow): Promise<System> {
  const durably = (i: number) => DBOS.runStep(async () => workflow.step(i), { name: "step" });
  const bench = DBOS.registerWorkflow((steps: number) => workflow.body(steps, durably), { name: "bench" });

  // With no Conductor key, DBOS connects to its database and nothing else.
  DBOS.setConfig({ name: "bench", applicationVersion: "1", systemDatabaseUrl: url, logLevel: "warn" });
  await DBOS.launch();
  return {
    run: (id, steps) => DBOS.withNextWorkflowID(id, () => bench(steps)),
    close: () => DBOS.shutdown(),
  };
}
