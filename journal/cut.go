package journal

import (
	"crypto/sha256"
	"encoding/binary"
)

// A value is cut where a rolling hash of its last 64 bytes is low, so equal content gets equal
// cuts wherever it stands. That gives chunks of about 3 KiB, which keeps the cost of a change low.
//
// A store pays for each key, however, and a large value that does not compress, such as an archive
// or a video, is seldom changed a little. After a value's first MiB, consecutive chunks of such noise
// are therefore joined. The value's end is left in short chunks, since that is where it may grow.
const (
	minChunk = 2 << 10
	maxChunk = 32 << 10

	hashWindow = 64
	// A hash below cutBelow is a cut. One comes every 2 KiB on average.
	cutBelow = 1 << (64 - 11)
	// From longChunk on, cuts come four times as often. A value that grows stores its last
	// chunk again at each turn, so a few long chunks would cost more than many short ones.
	longChunk    = 3 << 10
	longCutBelow = 4 * cutBelow
	// A hash below firmCutBelow is a cut that no chunk is joined across. About one cut in 16 is firm.
	// Two values that have a run of noise in common join it in the same way from such a cut on.
	firmCutBelow = cutBelow / 8

	joinFrom = 1 << 20
	// joinBelow is the length at which a chunk takes in no more. It leaves room for nearly any next chunk.
	joinBelow = 22 << 10
)

// gear has the rolling hash's term for each byte. Other terms would move every cut.
var gear = func() (terms [256]uint64) {
	for b := range terms {
		sum := sha256.Sum256([]byte{byte(b)})
		terms[b] = binary.BigEndian.Uint64(sum[:])
	}
	return terms
}()

// mayJoin reports whether noise is joined in the chunk at an offset, from which the value has left more bytes.
func mayJoin(offset uint64, left int) bool { return offset >= joinFrom && left >= maxChunk }

// chunkLength returns the length of the chunk that begins rest, which is the value from an offset on.
// rest must have maxChunk bytes, or else reach the value's end. Unless the chunk is the value's last,
// its length depends only on its own bytes and on [mayJoin].
func chunkLength(rest []byte, offset uint64) int {
	joins := mayJoin(offset, len(rest))
	rest = rest[:min(len(rest), maxChunk)]
	for length := 0; ; {
		n, firm := nextCut(rest[length:])
		piece := rest[length : length+n]
		length += n
		if !joins || firm || length >= joinBelow || !isNoise(piece) {
			return length
		}
	}
}

// nextCut returns the place of the first cut in data, or its length if it has none.
func nextCut(data []byte) (n int, firm bool) {
	if len(data) <= minChunk {
		return len(data), false
	}
	var hash uint64
	for _, b := range data[minChunk-hashWindow : minChunk] {
		hash = hash<<1 + gear[b]
	}
	for i, b := range data[minChunk:] {
		hash = hash<<1 + gear[b]
		if hash < longCutBelow && (hash < cutBelow || minChunk+i >= longChunk) {
			return minChunk + i + 1, hash < firmCutBelow
		}
	}
	return len(data), false
}

// isNoise guesses from a sample whether data is too close to random to compress. Among 256 random
// bytes about 162 are distinct, and text in any script has fewer than 100.
func isNoise(data []byte) bool {
	const samples, leastDistinct = 256, 140
	if len(data) < 2*samples {
		return false
	}
	stride := (len(data)/samples - 1) | 1 // An odd stride meets every byte of a fixed-width number.
	var seen [256]byte
	distinct := 0
	for i := range samples {
		b := data[i*stride]
		distinct += int(1 - seen[b])
		seen[b] = 1
	}
	return distinct >= leastDistinct
}
