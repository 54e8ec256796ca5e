// What a user gets: the tarball, installed outside the checkout, with the example and the manual's code.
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

/** What the manual's later blocks take for granted. */
const prelude = `
import { ${Object.keys(await import("stepkeep")).join(", ")} } from "stepkeep";
declare const client: Client, order: { cents: number }, urls: string[];
declare const bank: { charge(order: object, key: string, signal: AbortSignal): Promise<{ id: string }>; find(key: string): Promise<{ id: string } | undefined> };
declare function read(url: string, signal?: AbortSignal): Promise<string>;
declare function model(style: string | undefined, notes: string[]): Promise<{ usd: number; done: boolean }>;
declare class RateLimit extends Error { retryAfter: number }
declare function testsPass(): Promise<boolean>;
`;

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

  for (const [i, code] of blocks(join(sdk, "../../docs/reference/typescript.md"), "ts").entries())
    writeFileSync(join(cwd, `manual${i}.ts`), (i > 0 ? prelude : "") + code);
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

test("the manual's first program does its work once", async () => {
  assert.equal((await node("manual0.js")).stdout, "thinking\n42\n");
  assert.equal((await node("manual0.js")).stdout, "42\n");
});
