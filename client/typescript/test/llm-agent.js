// An agent that makes two model calls, prints their answers as they arrive, and is killed.
import { Client } from "stepkeep";

import { calls } from "./llm-fixture.js";

const [id, url] = process.argv.slice(2);
await new Client().execute(id, async () => {
  for (const call of ["messages", "chat stream"]) for await (const piece of calls[call](url, call)) console.log(piece);
});
