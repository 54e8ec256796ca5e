import type { MessageInitShape } from "@bufbuild/protobuf";

import { quote, StepkeepError } from "../base/errors.js";
import { AgentService } from "../gen/stepkeep/v1/agent_pb.js";
import type { BlobRef, Value, ValueSchema } from "../gen/stepkeep/v1/value_pb.js";
import { sha256, sizeOf, type Encoded } from "../values/value.js";
import type { Link } from "./link.js";

/** The largest value that goes on the shared stream, where a larger one would hold up other calls. */
export const maxInline = 512 << 10;
const partBytes = 1 << 20;

export type SentValue = MessageInitShape<typeof ValueSchema>;

/** Returns a value as a message carries it, after uploading it if it is large. */
export async function sendValue(
  link: Link,
  workflowId: string,
  value: Encoded,
  signal?: AbortSignal,
): Promise<SentValue> {
  if (sizeOf(value) > maxInline) {
    return { kind: { case: "blob", value: await writeBlob(link, workflowId, value, signal) } };
  }
  return inline(value);
}

/** Returns a value that is not large as a message carries it. */
export function inline(value: Encoded): SentValue {
  return { kind: typeof value === "string" ? { case: "json", value } : { case: "data", value } };
}

/** Returns what a message carries, after downloading it if it is large. */
export async function fetchValue(
  link: Link,
  workflowId: string,
  value: Value | undefined,
  signal?: AbortSignal,
): Promise<Encoded> {
  if (value?.kind.case !== "blob") return value?.kind.value ?? "null";
  const bytes = await readBlob(link, workflowId, value.kind.value, signal);
  return value.kind.value.json ? bytes.toString() : bytes;
}

export async function writeBlob(
  link: Link,
  workflowId: string,
  value: Encoded,
  signal?: AbortSignal,
): Promise<BlobRef> {
  const release = await link.transfers.take(signal);
  try {
    const json = typeof value === "string";
    const bytes = json ? Buffer.from(value) : value;
    const parts = Array.from({ length: Math.max(1, Math.ceil(bytes.length / partBytes)) }, (_, i) => ({
      ...(i === 0 && { workflowId, json }),
      data: bytes.subarray(i * partBytes, (i + 1) * partBytes),
    }));
    const [stored] = await link.rpc(AgentService.method.writeBlob, parts, signal);
    if (!stored?.blob) throw new StepkeepError("internal", "the sidecar did not say where it stored a value");
    return stored.blob;
  } finally {
    release();
  }
}

export async function readBlob(link: Link, workflowId: string, blob: BlobRef, signal?: AbortSignal): Promise<Buffer> {
  const release = await link.transfers.take(signal);
  try {
    const parts = await link.rpc(AgentService.method.readBlob, [{ workflowId, blob }], signal);
    const bytes = Buffer.concat(parts.map((part) => part.data));
    if (!sha256(bytes).equals(blob.sha256)) {
      throw new StepkeepError("damaged", `a value of workflow ${quote(workflowId)} arrived with another digest`);
    }
    return bytes;
  } finally {
    release();
  }
}
