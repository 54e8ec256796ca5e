import { BinaryReader } from "@bufbuild/protobuf/wire";

import { refused, StepkeepError } from "../base/errors.js";
import type { Refusal } from "../gen/stepkeep/v1/agent_pb.js";
import { Reason } from "../gen/stepkeep/v1/reason_pb.js";
import { ParkReason } from "../gen/stepkeep/v1/workflow_pb.js";
import type { RpcEnd } from "./messages.js";

/** Returns the error for a refusal on the shared stream. */
export function fromRefusal(refusal: Refusal): StepkeepError {
  return refused(Reason[refusal.reason], refusal.message, ParkReason[refusal.parkReason]);
}

/** Returns the error for any other call, from the google.rpc.ErrorInfo in its google.rpc.Status. */
export function fromStatus({ message, unavailable, status }: NonNullable<RpcEnd["error"]>): StepkeepError {
  const detail = fields(status, 3).find((any) => text(any, 1)?.endsWith("/google.rpc.ErrorInfo"));
  const [info] = fields(detail, 2);
  if (!info) return new StepkeepError(unavailable ? "unavailable" : "internal", message);
  const park = fields(info, 3).find((entry) => text(entry, 1) === "park_reason");
  return refused(text(info, 1), message, text(park, 2)?.replace("PARK_REASON_", ""));
}

function fields(message: Uint8Array | undefined, number: number): Uint8Array[] {
  const found: Uint8Array[] = [];
  for (const reader = new BinaryReader(message ?? new Uint8Array()); reader.pos < reader.len;) {
    const [field, type] = reader.tag();
    if (field === number) found.push(reader.bytes());
    else reader.skip(type);
  }
  return found;
}

function text(message: Uint8Array | undefined, number: number): string | undefined {
  const [bytes] = fields(message, number);
  return bytes && Buffer.from(bytes).toString();
}
