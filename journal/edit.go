package journal

import (
	"context"
	"crypto/sha256"
	"slices"
)

// A CutValue is a value in memory, together with its cuts. It belongs to no log, and never changes.
type CutValue struct {
	Ref   Ref
	Bytes []byte
	// chunks are its data chunks. It is empty for a value that is only a base for edits.
	chunks []extent
}

// An extent is the place of a chunk in its value.
type extent struct {
	start, end int
	hash       Hash
}

// A Part of an edit is a range of the base, followed by new bytes.
type Part struct {
	Offset, Length int
	Data           []byte
}

// Cut hashes and cuts a value of the given [Ref.Type]. data must not change afterwards.
func Cut(valueType byte, data []byte) *CutValue {
	v := newCutValue(valueType, data)
	v.cutTo(len(data))
	return v
}

func newCutValue(valueType byte, data []byte) *CutValue {
	return &CutValue{Ref: Ref{Type: valueType, SHA256: sha256.Sum256(data), Size: uint64(len(data))}, Bytes: data}
}

// ReadBase reads a chunked value in order to edit it, or returns ErrNotFound.
func ReadBase(ctx context.Context, r Reader, log string, ref Ref) (*CutValue, error) {
	data, err := readAll(ctx, r, log, ref)
	if err != nil {
		return nil, err
	}
	return &CutValue{Ref: ref, Bytes: data}, nil
}

// Edit returns the value that parts make from v. Their ranges must lie within v. The result is what
// [Cut] would return for those bytes, but chunks that the two values share are not cut or hashed again.
func (v *CutValue) Edit(valueType byte, parts []Part) *CutValue {
	size := 0
	for _, part := range parts {
		size += part.Length + len(part.Data)
	}
	data := make([]byte, 0, size)
	for _, part := range parts {
		data = append(data, v.Bytes[part.Offset:part.Offset+part.Length]...)
		data = append(data, part.Data...)
	}

	edited := newCutValue(valueType, data)
	edited.chunks = make([]extent, 0, len(v.chunks)+1)
	start := 0
	for _, part := range parts {
		edited.takeChunks(v, part, start-part.Offset)
		start += part.Length + len(part.Data)
	}
	edited.cutTo(size)
	return edited
}

// takeChunks adds the chunks of base that lie in a part's range, where v has the same cuts.
// The range stands shift bytes later in v than in base.
func (v *CutValue) takeChunks(base *CutValue, part Part, shift int) {
	first, _ := slices.BinarySearchFunc(base.chunks, part.Offset, func(c extent, offset int) int { return c.start - offset })
	for _, chunk := range base.chunks[first:] {
		// The base's last chunk ends only because the base does.
		if chunk.end > part.Offset+part.Length || chunk.end == len(base.Bytes) {
			return
		}
		start := chunk.start + shift
		v.cutTo(start)
		if v.cutLength() == start && v.mayJoinAt(start) == base.mayJoinAt(chunk.start) {
			v.chunks = append(v.chunks, extent{start: start, end: chunk.end + shift, hash: chunk.hash})
		}
	}
}

func (v *CutValue) mayJoinAt(offset int) bool { return mayJoin(uint64(offset), len(v.Bytes)-offset) }

// cutLength returns how much of the value has been cut so far.
func (v *CutValue) cutLength() int {
	if len(v.chunks) == 0 {
		return 0
	}
	return v.chunks[len(v.chunks)-1].end
}

// cutTo cuts chunks until they reach or pass an offset.
func (v *CutValue) cutTo(offset int) {
	for start := v.cutLength(); start < offset; {
		end := start + chunkLength(v.Bytes[start:], uint64(start))
		v.chunks = append(v.chunks, extent{start: start, end: end, hash: sha256.Sum256(v.Bytes[start:end])})
		start = end
	}
}

// AddValue adds a value that [Cut] or [CutValue.Edit] returned, except for the chunks that the log has.
// An event of this append can then refer to the value without its bytes.
func (a *Append) AddValue(ctx context.Context, r Reader, v *CutValue) error {
	w := ValueWriter{chunks: make([]Pair, 0, len(v.chunks)+len(v.chunks)/8+1)}
	for _, chunk := range v.chunks {
		w.addHashed(0, v.Bytes[chunk.start:chunk.end], chunk.hash)
	}
	w.finish(v.Ref)
	return a.AddChunks(ctx, r, &w)
}
