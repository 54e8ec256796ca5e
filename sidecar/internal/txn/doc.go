// Package txn is what the rules of every kind of log have in common.
//
// A log is a history of events, with entries and index keys that are derived from those
// events. A workflow is one kind of log, and a namespace of memory is another. A [Kind]
// tells the engine how to load, fold and list its logs. The rules of a kind decide inside a
// [Tx], which embeds an [Overlay] to read and change entries, queues and index keys.
//
// Rules have no IO, clock, randomness or locks of their own. This package and the kinds
// import neither the journal nor the engine. These invariants hold for every kind:
//
//  1. Stored state changes only in Apply, by folding in an event. Replaying the events
//     therefore gives the same entries and index keys.
//  2. A rule may emit events and still refuse the command. The events are committed
//     first, and nobody hears the reply until they are durable.
//  3. A failed read never looks like an absent record. It fails the transaction, and the
//     whole decision is thrown away.
package txn
