// Package diff describes a value as ranges of an earlier one, with new bytes between them.
//
// It indexes one short sample from each block of the base, and then looks the new value up in that
// index. A hit is extended both ways for as far as the two values agree. The longer the search goes
// without a match, the more bytes it skips. So the time is linear at worst, and far less for
// unrelated values. The price is that a short match after a long run of new bytes can be missed.
package diff

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

const (
	blockSize  = 64
	sampleSize = 32
	// minMatch is the shortest range that is worth a part.
	minMatch = 64
	// partCost is about what a part adds to a message, besides its data.
	partCost = 16
	// missesPerStride is how many lookups fail before the search lengthens its stride. Every stride is
	// odd, so any blockSize lookups with one stride include one that lines up with the base's blocks.
	missesPerStride = 2 * blockSize
)

// Parts returns the parts that make target from base, and about how many bytes they take in a message.
// It reports false if that would be more than budget. The parts share no memory with the values.
// base must be under 4 GiB.
func Parts(base, target []byte, budget int) (parts []*pb.DeltaPart, cost int, ok bool) {
	blocks := newIndex(base)
	for current := (match{length: commonPrefix(base, target)}); ; {
		next := blocks.nextMatch(target, current.end())
		data := target[current.end():next.start]
		cost += partCost + len(data)
		if cost > budget || len(parts) == limit.DeltaParts {
			return nil, 0, false
		}
		parts = append(parts, &pb.DeltaPart{Offset: uint64(current.offset), Length: uint64(current.length), Data: bytes.Clone(data)})
		if next.length == 0 {
			return parts, cost, true
		}
		current = next
	}
}

// A match says that length bytes of the target from start are those of the base from offset.
type match struct{ start, offset, length int }

func (m match) end() int { return m.start + m.length }

// An index finds a block of the base by its sample. It is a hash table with no chains, so a
// lookup gives only a candidate.
type index struct {
	base    []byte
	offsets []uint32
	shift   int
}

func newIndex(base []byte) *index {
	width := bits.Len(uint(len(base) / blockSize))
	x := &index{base: base, offsets: make([]uint32, 1<<width), shift: 64 - width}
	// Among equal blocks the first wins, since a run of repeats matches furthest from there.
	for block := len(base)/blockSize - 1; block >= 0; block-- {
		offset := block * blockSize
		x.offsets[x.slot(base[offset:])] = uint32(offset)
	}
	return x
}

// slot hashes the sample at the start of data.
func (x *index) slot(data []byte) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	var hash uint64
	for i := 0; i < sampleSize; i += 8 {
		hash = (bits.RotateLeft64(hash, 29) ^ binary.LittleEndian.Uint64(data[i:])) * goldenRatio
	}
	return hash >> x.shift
}

// nextMatch returns a match that starts at from or later. If it finds none, it returns an empty
// match at the target's end.
func (x *index) nextMatch(target []byte, from int) match {
	for at, misses := from, 0; at+sampleSize <= len(target); misses++ {
		offset := int(x.offsets[x.slot(target[at:])])
		if after := commonPrefix(x.base[offset:], target[at:]); after >= sampleSize {
			before := commonSuffix(x.base[:offset], target[from:at])
			if before+after >= minMatch {
				return match{start: at - before, offset: offset - before, length: before + after}
			}
		}
		at += 1 + 2*(misses/missesPerStride)
	}
	return match{start: len(target)}
}

func commonPrefix(a, b []byte) int {
	const step = 256 // bytes.Equal compares many bytes at once.
	most, n := min(len(a), len(b)), 0
	for n+step <= most && a[n] == b[n] && bytes.Equal(a[n:n+step], b[n:n+step]) {
		n += step
	}
	for n < most && a[n] == b[n] {
		n++
	}
	return n
}

func commonSuffix(a, b []byte) int {
	most, n := min(len(a), len(b)), 0
	for n < most && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}
