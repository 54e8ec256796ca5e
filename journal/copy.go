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
// A chunk that fails its digest is left out: [Verify] tells whether one was needed.
func Pieces(ctx context.Context, r Reader, log string) iter.Seq2[Piece, error] {
	const rootKeySize = 2 + hashSize + 8
	return func(yield func(Piece, error) bool) {
		for pair, err := range r.Scan(ctx, Range{Log: log, Space: Chunks}) {
			var p Piece
			switch key := []byte(pair.Key); {
			case err != nil:
			case len(key) == rootKeySize && len(pair.Value) == 1+hashSize:
				p.Root = &Root{Ref{key[1], Hash(key[2:]), binary.BigEndian.Uint64(key[2+hashSize:])}, pair.Value[0], Hash(pair.Value[1:])}
			case len(key) != 1+hashSize:
				continue
			default:
				var undecodable error
				p.Chunk, undecodable = decodeChunk(Hash(key[1:]), pair.Value)
				if undecodable != nil {
					continue
				}
			}
			if !yield(p, err) || err != nil {
				return
			}
		}
	}
}

// AddPiece stores a piece of another log.
func (a *Append) AddPiece(p Piece) error {
	if len(p.Chunk) > maxChunk {
		return damaged("a chunk has %d bytes", len(p.Chunk))
	}
	if p.Root == nil {
		a.Writes = append(a.Writes, Write{Space: Chunks, Key: chunkKey(sha256.Sum256(p.Chunk)), Value: encodeChunk(p.Chunk)})
	} else {
		a.Writes = append(a.Writes, Write{Space: Chunks, Key: rootKey(p.Root.Value), Value: append([]byte{p.Root.Height}, p.Root.Chunk[:]...)})
	}
	return nil
}

// Chained returns the bytes that the event's hash is of.
func (e *Event) Chained() []byte { return e.chained }

// AddChained stores an event of another log as it is, with its payload unless that
// is chunked. It leaves the head alone, so the event is no part of the log until
// [Verify] has vouched for it and a later append has moved the head.
func (a *Append) AddChained(sequence uint64, chained, payload []byte) error {
	record := append(binary.AppendUvarint(nil, uint64(len(chained))), chained...)
	if _, err := decodeEvent(sequence, record); err != nil { // it may only lack its payload
		e, err := decodeEvent(sequence, append(record, codecRaw))
		if err != nil {
			return err
		}
		if e.Payload.Chunked() {
			record = append(record, codecChunked)
		} else {
			record = append(append(record, codecRaw), payload...)
		}
	}
	a.Writes = append(a.Writes, Write{Space: Events, Key: eventKey(sequence), Value: record})
	return nil
}
