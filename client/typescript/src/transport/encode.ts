// Encodes requests. The library's way, `create` and then `toBinary`, goes through every field of a message twice, and
// the messages of a step have dozens of fields and set few. This module goes only through the properties that a request
// has. It leaves rare kinds of field to the library, which is possible because encoded fields can be concatenated.
import {
  create,
  isMessage,
  ScalarType,
  toBinary,
  type DescField,
  type DescMessage,
  type DescOneof,
  type MessageInitShape,
} from "@bufbuild/protobuf";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { FeatureSet_FieldPresence } from "@bufbuild/protobuf/wkt";

import { asError, invalid } from "../base/errors.js";
import { checkSize } from "../base/limit.js";

/** With the size of a batch, this keeps a message under gRPC's 4 MiB, past which the stream would break at every resend. */
const maxRequestBytes = 2 << 20;
/** A writer keeps the memory that it has needed, so it is not used again after a request that is larger than this. */
const maxReusedBytes = 64 << 10;

/** Writes a property, whose value is neither null nor undefined. */
type Write = (writer: BinaryWriter, value: unknown) => void;

const writesByMessage = new Map<DescMessage, Map<string, Write>>();
let spareWriter: BinaryWriter | undefined;

/** Returns the bytes of a request, or throws `invalid`. */
export function encodeRequest<D extends DescMessage>(schema: D, request: MessageInitShape<D>): Uint8Array {
  const writer = spareWriter ?? new BinaryWriter();
  spareWriter = undefined;
  try {
    writeFields(writer, schema, request);
  } catch (error) {
    throw invalid(asError(error).message);
  }
  const bytes = writer.finish();
  if (bytes.length <= maxReusedBytes) spareWriter = writer;
  checkSize("the request", bytes.length, maxRequestBytes);
  return bytes;
}

function writeFields(writer: BinaryWriter, schema: DescMessage, message: Record<string, unknown>): void {
  // A message that came from the sidecar may have fields that this SDK does not know.
  if (isMessage(message, schema)) {
    writer.raw(toBinary(schema, message));
    return;
  }
  const writes = writesOf(schema);
  for (const name in message) {
    const value = message[name];
    if (value !== undefined && value !== null) writes.get(name)?.(writer, value);
  }
}

function writesOf(schema: DescMessage): Map<string, Write> {
  let writes = writesByMessage.get(schema);
  if (!writes) {
    writes = new Map(schema.members.map((m) => [m.localName, m.kind === "oneof" ? oneofWrite(m) : fieldWrite(m)]));
    writesByMessage.set(schema, writes);
  }
  return writes;
}

function oneofWrite(oneof: DescOneof): Write {
  const writes = new Map(oneof.fields.map((field) => [field.localName, fieldWrite(field)]));
  return (writer, choice) => {
    const { case: name = "", value } = choice as { case?: string; value?: unknown };
    writes.get(name)?.(writer, value);
  };
}

function fieldWrite(field: DescField): Write {
  if (field.fieldKind === "message") return messageWrite(field.number, field.message);
  if (field.fieldKind === "scalar") return scalarWrite(field, field.scalar);
  if (field.fieldKind === "list" && field.listKind === "message") {
    const writeItem = messageWrite(field.number, field.message);
    return (writer, items) => {
      for (const item of items as unknown[]) writeItem(writer, item);
    };
  }
  const writeRare = libraryWrite(field);
  return (writer, value) => {
    const isEmptyList = field.fieldKind === "list" && Array.isArray(value) && value.length === 0;
    if (!isEmptyList) writeRare(writer, value);
  };
}

function messageWrite(number: number, schema: DescMessage): Write {
  return (writer, message) => {
    writer.tag(number, WireType.LengthDelimited).fork();
    writeFields(writer, schema, message as Record<string, unknown>);
    writer.join();
  };
}

/** Writes ordinary values of the common types. The library converts or refuses any other value. */
function scalarWrite(field: DescField, type: ScalarType): Write {
  const { number } = field;
  const writesZero = field.presence !== FeatureSet_FieldPresence.IMPLICIT;
  const writeRare = libraryWrite(field);
  return (writer, value) => {
    if (type === ScalarType.STRING && typeof value === "string") {
      if (value !== "" || writesZero) writer.tag(number, WireType.LengthDelimited).string(value);
    } else if (type === ScalarType.BYTES && value instanceof Uint8Array) {
      if (value.length > 0 || writesZero) writer.tag(number, WireType.LengthDelimited).bytes(value);
    } else if (type === ScalarType.BOOL && typeof value === "boolean") {
      if (value || writesZero) writer.tag(number, WireType.Varint).bool(value);
    } else if ((type === ScalarType.UINT32 || type === ScalarType.UINT64) && fitsUint32(value)) {
      if (value || writesZero) writer.tag(number, WireType.Varint).uint32(Number(value));
    } else if (type === ScalarType.FIXED32 && fitsUint32(value)) {
      if (value || writesZero) writer.tag(number, WireType.Bit32).fixed32(Number(value));
    } else {
      writeRare(writer, value);
    }
  };
}

function fitsUint32(value: unknown): boolean {
  const number = typeof value === "bigint" ? Number(value) : value;
  return typeof number === "number" && number >>> 0 === number;
}

function libraryWrite({ parent, oneof, localName }: DescField): Write {
  return (writer, value) => {
    const alone = oneof ? { [oneof.localName]: { case: localName, value } } : { [localName]: value };
    writer.raw(toBinary(parent, create(parent, alone)));
  };
}
