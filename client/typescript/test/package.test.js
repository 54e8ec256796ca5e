// What a user gets: the tarball, installed outside the checkout, with the example.
import assert from "node:assert/strict";
import { copyFileSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { before, test } from "node:test";
import { fileURLToPath } from "node:url";

import { directory, exec, shared } from "./fixture.js";

const f = shared();
const sdk = fileURLToPath(new URL("..", import.meta.url));
const example = join(sdk, "../../examples/typescript");
const cwd = directory();

function blocks(path, language) {
  return [...readFileSync(path, "utf8").matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "gms"))].map(
    (match) => match[1],
  );
}

function node(...args) {
  return exec(process.execPath, args, { cwd, env: { ...process.env, STEPKEEP_ADDR: f.sidecar.address } });
}

const types = `
import type { Recorded } from "stepkeep";
type Same<A, B> = [A, B] extends [B, A] ? true : false;
type Tree = { children: Tree[]; at?: Date };
class Account { id = ""; close(): void {} }
true satisfies Same<Recorded<void>, null>;
true satisfies Same<Recorded<string | undefined>, string | null>;
true satisfies Same<Recorded<Buffer>, Uint8Array>;
true satisfies Same<Recorded<{ bytes: Buffer; pair: [Date, undefined]; any: unknown }>, { bytes: string; pair: [string, null]; any: unknown }>;
true satisfies Same<Recorded<Account>, { id: string }>;
true satisfies Same<Recorded<Map<string, number>>, never>;
true satisfies Same<Recorded<Tree>["children"][number]["at"], string | undefined>;
`;

before(async () => {
  const packed = await exec("npm", ["pack", "--ignore-scripts", "--silent", "--pack-destination", cwd], { cwd: sdk });
  for (const name of ["package.json", "tsconfig.json", "agent.ts"]) copyFileSync(join(example, name), join(cwd, name));
  // The compiler and Node's types are borrowed from the SDK, which saves installing them.
  writeFileSync(
    join(cwd, "package.json"),
    JSON.stringify({ ...JSON.parse(readFileSync(join(cwd, "package.json"))), devDependencies: {} }),
  );
  await exec(
    "npm",
    ["install", "--prefer-offline", "--no-audit", "--no-fund", "--ignore-scripts", `./${packed.stdout.trim()}`],
    { cwd },
  );
  symlinkSync(join(sdk, "node_modules/@types"), join(cwd, "node_modules/.types"));

  writeFileSync(join(cwd, "types.ts"), types);
  await node(join(sdk, "node_modules/typescript/bin/tsc"), "--typeRoots", "node_modules/.types").catch((error) =>
    assert.fail(error.stdout),
  );
});

test("the example crashes and resumes as its README says, and sends one mail", async () => {
  const [crashed, resumed] = blocks(join(example, "README.md"), "text");
  await assert.rejects(node("agent.js", "--crash"), { signal: "SIGKILL", stdout: crashed });
  assert.equal((await node("agent.js")).stdout, resumed);
  assert.equal(readFileSync(join(cwd, "sent.log"), "utf8").trim().split("\n").length, 1);
});
