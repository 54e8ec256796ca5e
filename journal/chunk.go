package journal

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// A large value is stored as a Merkle tree of content-defined chunks, in its log's Chunks space:
//
//	'c' sha256:32                    -> codec bytes       a chunk, named by its plain bytes
//	'v' type:1 sha256:32 size:8      -> height:1 hash:32  the root of a value
//
// A chunk of height 0 is data. A higher chunk lists the hashes of the chunks
// below it. The content of data and of lists decides where they are cut. A value
// that differs a little from an earlier one therefore adds only a few data chunks,
// and one short list for each level. Readers do not depend on where the cuts fall.
const (
	meanList  = 16
	maxList   = 128
	maxHeight = 32

	hashSize = len(Hash{})
)

type node struct {
	height byte
	hash   Hash
}

func chunkKey(h Hash) string { return "c" + string(h[:]) }

func rootKey(ref Ref) string {
	key := append([]byte{'v', ref.Type}, ref.SHA256[:]...)
	return string(binary.BigEndian.AppendUint64(key, ref.Size))
}

// The options are constants, so neither constructor can fail.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(maxChunk),
			zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true))
		return e
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(1<<20))
		return d
	})
)

// A ValueWriter cuts a value into chunks as it arrives. It holds only the
// chunks that [Append.AddChunks] has not yet taken.
type ValueWriter struct {
	ref     Ref
	whole   hash.Hash
	partial []byte   // data since the last cut
	offset  uint64   // of partial in the value
	lists   [][]byte // the unfinished list of each height, from 1
	chunks  []Pair
	root    *Write
}

// NewValueWriter starts a value of the given [Ref.Type].
func NewValueWriter(valueType byte) *ValueWriter {
	return &ValueWriter{ref: Ref{Type: valueType}, whole: sha256.New()}
}

// Add takes the next bytes of the value, which must not change afterwards.
func (w *ValueWriter) Add(data []byte) {
	w.whole.Write(data)
	w.ref.Size += uint64(len(data))
	w.cut(data)
}

// Finish ends the value. It can be read once the last chunks are stored.
func (w *ValueWriter) Finish() Ref {
	w.ref.SHA256 = Hash(w.whole.Sum(nil))
	w.finish(w.ref)
	return w.ref
}

// cut takes the next bytes, and cuts all but the last few chunks, whose cuts depend on what follows.
func (w *ValueWriter) cut(data []byte) {
	if len(w.partial) > 0 { // Only the start of data is copied, to end the chunks that began before it.
		start := data[:min(len(data), maxChunk)]
		w.partial = w.cutWhile(append(w.partial, start...), maxChunk)
		if len(start) == len(data) {
			return
		}
		data = data[len(start)-len(w.partial):]
	}
	w.partial = bytes.Clone(w.cutWhile(data, maxChunk))
}

// cutWhile cuts chunks from data while it has at least so many bytes, and returns the rest.
func (w *ValueWriter) cutWhile(data []byte, least int) []byte {
	for len(data) >= least {
		n := chunkLength(data, w.offset)
		w.add(0, data[:n])
		w.offset += uint64(n)
		data = data[n:]
	}
	return data
}

// add keeps a chunk, and appends its hash to the list above it. If that ends the list, the list becomes a chunk too.
func (w *ValueWriter) add(height int, chunk []byte) { w.addHashed(height, chunk, sha256.Sum256(chunk)) }

func (w *ValueWriter) addHashed(height int, chunk []byte, h Hash) {
	w.chunks = append(w.chunks, Pair{chunkKey(h), chunk})
	if height == len(w.lists) {
		w.lists = append(w.lists, nil)
	}
	w.lists[height] = append(w.lists[height], h[:]...)
	list := w.lists[height]
	length := len(list) / hashSize
	atBoundary := length > 1 && h[0]%meanList == 0
	if atBoundary || length == maxList {
		w.lists[height] = nil
		w.add(height+1, list)
	}
}

func (w *ValueWriter) finish(ref Ref) {
	w.partial = w.cutWhile(w.partial, 1)
	if ref.Size == 0 {
		w.add(0, nil)
	}
	for height := 0; ; height++ {
		list := w.lists[height]
		if height == len(w.lists)-1 && len(list) == hashSize {
			w.root = &Write{Space: Chunks, Key: rootKey(ref), Value: append([]byte{byte(height)}, list...)}
			return
		}
		if len(list) > 0 {
			w.add(height+1, list)
		}
	}
}

// AddChunks adds the chunks that w has cut so far, except those that the log already has.
// It leaves them in w, for another try, until [ValueWriter.Stored] is called.
func (a *Append) AddChunks(ctx context.Context, r Reader, w *ValueWriter) error {
	keys := make([]string, len(w.chunks))
	for i, chunk := range w.chunks {
		keys[i] = chunk.Key
	}
	stored, err := r.Has(ctx, a.Log, Chunks, keys)
	if err != nil {
		return err
	}
	added := map[string]bool{}
	for i, chunk := range w.chunks {
		if !stored[i] && !added[chunk.Key] {
			added[chunk.Key] = true
			a.Writes = append(a.Writes, Write{Space: Chunks, Key: chunk.Key, Value: encodeChunk(chunk.Value)})
		}
	}
	if w.root != nil {
		a.Writes = append(a.Writes, *w.root)
	}
	return nil
}

// Stored lets go of the chunks cut so far, once they are in the store.
func (w *ValueWriter) Stored() { w.chunks = nil }

func encodeChunk(plain []byte) []byte {
	if !isNoise(plain) {
		compressed := compressor().EncodeAll(plain, append(make([]byte, 0, len(plain)+32), codecZstd))
		if len(compressed) <= len(plain) {
			return compressed
		}
	}
	return bytes.Join([][]byte{{codecRaw}, plain}, nil)
}

func decodeChunk(h Hash, stored []byte) ([]byte, error) {
	var plain []byte
	err := ErrDamaged
	if len(stored) > 0 && stored[0] == codecRaw {
		plain, err = stored[1:], nil
	} else if len(stored) > 0 && stored[0] == codecZstd {
		plain, err = decompressor().DecodeAll(stored[1:], nil)
	}
	if err != nil || sha256.Sum256(plain) != h {
		return nil, damaged("chunk %x does not match its digest", h[:8])
	}
	return plain, nil
}

func readRoot(ctx context.Context, r Reader, log string, ref Ref) (node, error) {
	b, err := r.Get(ctx, log, Chunks, rootKey(ref))
	if err != nil {
		return node{}, fmt.Errorf("value %x: %w", ref.SHA256[:8], err)
	}
	if len(b) != 1+hashSize || b[0] > maxHeight {
		return node{}, damaged("the root of value %x is malformed", ref.SHA256[:8])
	}
	return node{b[0], Hash(b[1:])}, nil
}

// walk visits the data chunks under n in order.
func walk(ctx context.Context, r Reader, log string, n node, visit func(data []byte) error) error {
	stored, err := r.Get(ctx, log, Chunks, chunkKey(n.hash))
	if err != nil && !errors.Is(err, ErrNotFound) {
		return fmt.Errorf("chunk %x: %w", n.hash[:8], err)
	}
	return walkStored(ctx, r, log, n, stored, visit)
}

// walkStored is walk for a chunk that has already been read. stored is nil if the chunk is missing.
func walkStored(ctx context.Context, r Reader, log string, n node, stored []byte, visit func(data []byte) error) error {
	if stored == nil {
		return damaged("chunk %x is missing", n.hash[:8])
	}
	chunk, err := decodeChunk(n.hash, stored)
	if err != nil {
		return err
	}
	if n.height == 0 {
		return visit(chunk)
	}
	if len(chunk)%hashSize != 0 {
		return damaged("chunk %x is not a list", n.hash[:8])
	}
	var keys []string
	for h := range slices.Chunk(chunk, hashSize) {
		keys = append(keys, chunkKey(Hash(h)))
	}
	var below [][]byte
	if bulk, ok := r.(BulkReader); ok {
		below, err = bulk.GetAll(ctx, log, Chunks, keys)
		if err != nil {
			return fmt.Errorf("the chunks under %x: %w", n.hash[:8], err)
		}
	}
	for i := range keys {
		child := node{height: n.height - 1, hash: Hash(chunk[i*hashSize:])}
		if below != nil {
			err = walkStored(ctx, r, log, child, below[i], visit)
		} else {
			err = walk(ctx, r, log, child, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
