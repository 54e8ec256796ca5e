package journal

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"iter"
)

// A Root is the top of the tree of chunks that a value is stored as.
type Root struct {
	Value  Ref
	Height byte
	Chunk  Hash
}

// A Piece is one chunk or one root, in a form that depends on no codec or back end.
type Piece struct {
	Chunk []byte
	// Root is nil for a chunk.
	Root *Root
}

// Pieces yields all of a log's chunks and then its roots, and stops after an error.
// A chunk that fails its digest is left out. [Verify] finds out whether an event needed it.
func Pieces(ctx context.Context, r Reader, log string) iter.Seq2[Piece, error] {
	return func(yield func(Piece, error) bool) {
		for pair, err := range r.Scan(ctx, Range{Log: log, Space: Chunks}) {
			if err != nil {
				yield(Piece{}, err)
				return
			}
			piece, ok := decodePiece([]byte(pair.Key), pair.Value)
			if ok && !yield(piece, nil) {
				return
			}
		}
	}
}

// decodePiece reports false for a record that is malformed or damaged.
func decodePiece(key, value []byte) (_ Piece, ok bool) {
	const rootKeySize = 2 + hashSize + 8
	switch {
	case len(key) == rootKeySize && len(value) == 1+hashSize:
		ref := Ref{Type: key[1], SHA256: Hash(key[2:]), Size: binary.BigEndian.Uint64(key[2+hashSize:])}
		return Piece{Root: &Root{Value: ref, Height: value[0], Chunk: Hash(value[1:])}}, true
	case len(key) == 1+hashSize:
		chunk, err := decodeChunk(Hash(key[1:]), value)
		return Piece{Chunk: chunk}, err == nil
	}
	return Piece{}, false
}

// AddPiece stores a piece of another log.
func (a *Append) AddPiece(p Piece) error {
	if len(p.Chunk) > maxChunk {
		return damaged("a chunk has %d bytes", len(p.Chunk))
	}
	w := Write{Space: Chunks}
	if p.Root == nil {
		w.Key = chunkKey(sha256.Sum256(p.Chunk))
		w.Value = encodeChunk(p.Chunk)
	} else {
		w.Key = rootKey(p.Root.Value)
		w.Value = append([]byte{p.Root.Height}, p.Root.Chunk[:]...)
	}
	a.Writes = append(a.Writes, w)
	return nil
}

// Chained returns the bytes that are hashed to give the event's hash.
func (e *Event) Chained() []byte { return e.chained }

// AddChained stores an event of another log as it is, with its payload unless that
// is chunked. It leaves the head alone, so the event is not yet part of the log. The
// caller checks the chain with [Verify], and then moves the head with a later append.
func (a *Append) AddChained(sequence uint64, chained, payload []byte) error {
	record := append(binary.AppendUvarint(nil, uint64(len(chained))), chained...)
	_, err := decodeEvent(sequence, record)
	if err != nil {
		// An event that has a payload does not decode until a codec follows it.
		e, err := decodeEvent(sequence, append(record, codecRaw))
		if err != nil {
			return err
		}
		if e.Payload.Chunked() {
			record = append(record, codecChunked)
		} else {
			record = append(record, codecRaw)
			record = append(record, payload...)
		}
	}
	a.Writes = append(a.Writes, Write{Space: Events, Key: eventKey(sequence), Value: record})
	return nil
}
