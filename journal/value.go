package journal

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A Ref describes a value.
type Ref struct {
	// Type is the caller's tag for the value, and is never 0.
	Type   byte
	SHA256 Hash
	Size   uint64
}

// inlineLimit is the size of the largest value that is stored in its event's
// record. Larger ones are chunked.
const inlineLimit = 4 << 10

// maxPresize is the most memory that is set aside for a value on the word of its Ref.
const maxPresize = 4 << 20

// Chunked reports whether an event keeps this value in its log's chunks, from
// where [ReadValue] can read it.
func (r Ref) Chunked() bool { return r.Size > inlineLimit }

// empty reports whether r describes the value of no bytes. A caller may pass nil for that value.
func (r Ref) empty() bool { return r.Size == 0 && r.SHA256 == sha256.Sum256(nil) }

// ReadPayload returns the value stored beside e, checked against its digest.
func ReadPayload(ctx context.Context, r Reader, log string, e *Event) ([]byte, error) {
	if e.Payload.Type == 0 {
		return nil, nil
	}
	if e.stored[0] == codecRaw {
		return e.stored[1:], e.checkPayload(ctx, r, log, io.Discard)
	}
	var whole bytes.Buffer
	whole.Grow(int(min(e.Payload.Size, maxPresize)))
	err := e.checkPayload(ctx, r, log, &whole)
	return whole.Bytes(), err
}

// CheckPayload is ReadPayload for a caller that wants only the error.
func CheckPayload(ctx context.Context, r Reader, log string, e *Event) error {
	return e.checkPayload(ctx, r, log, io.Discard)
}

// HasValues returns ErrNotFound unless a [ValueWriter] has stored each of the values.
func HasValues(ctx context.Context, r Reader, log string, refs ...Ref) error {
	keys := make([]string, len(refs))
	for i, ref := range refs {
		keys[i] = rootKey(ref)
	}
	stored, err := r.Has(ctx, log, Chunks, keys)
	if err != nil {
		return err
	}
	if i := slices.Index(stored, false); i >= 0 {
		return fmt.Errorf("value %x: %w", refs[i].SHA256[:8], ErrNotFound)
	}
	return nil
}

// checkPayload checks e's payload, and copies it to w if it is chunked.
func (e *Event) checkPayload(ctx context.Context, r Reader, log string, w io.Writer) error {
	switch {
	case e.Payload.Type == 0:
		return nil
	case e.stored[0] == codecChunked && len(e.stored) == 1:
		err := ReadValue(ctx, r, log, e.Payload, w)
		if errors.Is(err, ErrNotFound) {
			return damaged("the value of event %d is missing", e.Sequence)
		}
		if err != nil {
			return fmt.Errorf("the value of event %d: %w", e.Sequence, err)
		}
		return nil
	case e.stored[0] == codecRaw && sha256.Sum256(e.stored[1:]) == e.Payload.SHA256:
		return nil
	}
	return damaged("the value of event %d does not match its digest", e.Sequence)
}

// ReadValue copies a chunked value to w, or returns ErrNotFound. Each chunk is
// checked before it is written, and the whole at the end, so nothing that w got
// may be used after an error.
func ReadValue(ctx context.Context, r Reader, log string, ref Ref, w io.Writer) error {
	root, err := readRoot(ctx, r, log, ref)
	if err != nil {
		return err
	}
	whole := sha256.New()
	left := ref.Size
	err = walk(ctx, r, log, root, func(data []byte) error {
		if uint64(len(data)) > left {
			return damaged("value %x is longer than its record says", ref.SHA256[:8])
		}
		left -= uint64(len(data))
		whole.Write(data)
		_, err := w.Write(data)
		return err
	})
	if err == nil && (left != 0 || Hash(whole.Sum(nil)) != ref.SHA256) {
		return damaged("value %x does not match its digest", ref.SHA256[:8])
	}
	return err
}

func readAll(ctx context.Context, r Reader, log string, ref Ref) ([]byte, error) {
	var b bytes.Buffer
	b.Grow(int(min(ref.Size, maxPresize)))
	err := ReadValue(ctx, r, log, ref, &b)
	return b.Bytes(), err
}

// addValue stores a chunked value, or if data is nil checks that it is stored, if only by this append.
func (a *Append) addValue(ctx context.Context, r Reader, ref Ref, data []byte) error {
	if data == nil {
		root := rootKey(ref)
		if slices.ContainsFunc(a.Writes, func(w Write) bool { return w.Space == Chunks && w.Key == root }) {
			return nil
		}
		_, err := readRoot(ctx, r, a.Log, ref)
		return err
	}
	w := NewValueWriter(ref.Type)
	w.cut(data)
	w.finish(ref)
	return a.AddChunks(ctx, r, w)
}
