// An agent that reads some pages and mails a report. With --crash it is killed just after the mail has gone out.
// Run again, it reads no page twice and sends no second mail. Local functions stand in for the model and the mail server.
import { appendFile, readFile } from "node:fs/promises";

import { Client, map, run, type Reconciled, type StepInfo } from "stepkeep";

const outbox = "sent.log";

function summarize(page: string): string {
  console.log(`reading ${page}`);
  return `${page} is fine`;
}

async function send(report: string, { idempotencyKey }: StepInfo): Promise<string> {
  console.log("sending the report");
  await appendFile(outbox, `${idempotencyKey} ${report}\n`);
  if (process.argv.includes("--crash")) process.kill(process.pid, "SIGKILL");
  return "sent";
}

async function wasSent({ idempotencyKey }: StepInfo): Promise<Reconciled<string>> {
  console.log("asking whether the report went out");
  const sent = await readFile(outbox, { encoding: "utf8", flag: "a+" });
  return sent.includes(idempotencyKey) ? { happened: true, result: "sent" } : { happened: false };
}

const outcome = await new Client().execute("weekly-report", async () => {
  const pages = ["billing", "search", "uploads"];
  const summaries = await map("pages", pages, (page) => run("summarize", () => summarize(page), { input: page }), { concurrency: 1 });
  const report = summaries.join(", ");
  const status = await run("mail", (step) => send(report, step), { input: report, reconcile: wasSent });
  return `${status}: ${report}`;
});
console.log(outcome);
