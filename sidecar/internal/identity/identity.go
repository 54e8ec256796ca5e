// Package identity gives a store an ID, by which a client tells it from any other. Another
// store has no record of the client's steps, and would run them all again.
//
// A store that has moved keeps its ID. One that may lack what was acknowledged, as after a
// restore, gets a new one.
package identity

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/stepkeep/stepkeep/journal"
)

// The ID is the one entry of a log with no events. Its first byte is not that of a workflow, a
// namespace or a claim.
const (
	logName = "\x03store"
	key     = "id"
)

// Of returns a store's ID, and gives it one if it has none.
func Of(ctx context.Context, store journal.Store) (string, error) {
	id, err := store.Get(ctx, logName, journal.Entries, key)
	if errors.Is(err, journal.ErrNotFound) {
		id = newID()
		err = write(ctx, store, journal.Head{}, id)
	}
	if errors.Is(err, journal.ErrConflict) { // Another sidecar came first.
		id, err = store.Get(ctx, logName, journal.Entries, key)
	}
	if err != nil {
		return "", fmt.Errorf("the store's ID: %w", err)
	}
	return string(id), nil
}

// Renew gives a store a new ID. Nobody may serve it.
func Renew(ctx context.Context, store journal.Store) error { return replace(ctx, store, newID()) }

// Copy gives a store the ID of another, if that has one. Nobody may serve either.
func Copy(ctx context.Context, from journal.Reader, to journal.Store) error {
	id, err := from.Get(ctx, logName, journal.Entries, key)
	if errors.Is(err, journal.ErrNotFound) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("the store's ID: %w", err)
	}
	return replace(ctx, to, id)
}

func newID() []byte {
	var random [16]byte
	rand.Read(random[:])
	return hex.AppendEncode(nil, random[:])
}

func replace(ctx context.Context, store journal.Store, id []byte) error {
	head, err := store.Head(ctx, logName)
	if err != nil {
		return err
	}
	return write(ctx, store, head, id)
}

func write(ctx context.Context, store journal.Store, head journal.Head, id []byte) error {
	a := journal.NewAppend(logName, head)
	copy(a.Head.Hash[:], id)
	a.Writes = []journal.Write{{Space: journal.Entries, Key: key, Value: id}}
	return store.Append(ctx, a)
}
