// Turns a message type that protoc-gen-es has generated into the type of that message's JSON.
// The JSON is protojson as calls.go writes it: with the proto's own field names, and with
// default values spelled out.

/** "workflowId" becomes "workflow_id". */
type SnakeCase<Name> = Name extends `${infer First}${infer Rest}`
  ? `${First extends Lowercase<First> ? First : `_${Lowercase<First>}`}${SnakeCase<Rest>}`
  : Name;

type Message = { $typeName: string };
type TimeMessage = { $typeName: "google.protobuf.Timestamp" | "google.protobuf.Duration" };
type Oneof = { case: string | undefined };

/** Bytes, 64-bit numbers, times and durations are strings in JSON. */
type Textual = Uint8Array | bigint | TimeMessage;

/** An enum is a string too. It differs from a number in that only some numbers spell it. */
type NumberOrEnum<N extends number> = `${number}` extends `${N}` ? number : string;

/** The names of a message's fields, apart from its oneofs and the generator's own properties. */
type FieldName<M, Key extends keyof M> = Key extends `$${string}` ? never : M[Key] extends Oneof ? never : SnakeCase<Key>;

/** Every case of every oneof of a message. In JSON, each is an optional field of the message itself. */
type Cases<M> = Extract<M[keyof M], { case: string; value: unknown }>;

/**
 * The JSON of a field or a message that the page receives. A field that holds a message is
 * optional, unless Always names it under the full name of the message that has it.
 */
export type Received<T, Always> = T extends Textual ? string
  : T extends number ? NumberOrEnum<T>
  : T extends Message ? ReceivedMessage<T, Always>
  : T extends object ? { [Key in keyof T]: Received<T[Key], Always> }
  : T;

type ReceivedMessage<M extends Message, Always> =
  & { [Key in keyof M as FieldName<M, Key>]: Received<M[Key], Always> }
  & { [Case in Cases<M> as SnakeCase<Case["case"]>]?: Received<Case["value"], Always> }
  & { [Key in keyof M & Always[M["$typeName"] & keyof Always] as SnakeCase<Key>]: Received<NonNullable<M[Key]>, Always> };

/** The JSON of a field or a message that the page sends. Every field is optional, and a 64-bit number may be a number. */
export type Sent<T> = T extends bigint ? string | number
  : T extends Textual ? string
  : T extends number ? NumberOrEnum<T>
  : T extends Message ? SentMessage<T>
  : T extends object ? { [Key in keyof T]: Sent<T[Key]> }
  : T;

type SentMessage<M> =
  & { [Key in keyof M as FieldName<M, Key>]?: Sent<M[Key]> }
  & { [Case in Cases<M> as SnakeCase<Case["case"]>]?: Sent<Case["value"]> };
