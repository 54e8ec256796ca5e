package workflow

import "hash/maphash"

// knownSteps is a Bloom filter of every step of a workflow, which spares most new
// steps a read that would find nothing. A State has one only from when it is
// opened with no step until it is next loaded. Past a few thousand steps it is
// full, and rules out none.
type knownSteps [knownBits / 64]uint64

const knownBits = 1 << 13

var knownSeed = maphash.MakeSeed()

func knownPlaces(id string) [3]uint64 {
	h := maphash.String(knownSeed, id)
	return [3]uint64{h % knownBits, h >> 16 % knownBits, h >> 32 % knownBits}
}

func (k *knownSteps) add(id string) {
	for _, bit := range knownPlaces(id) {
		if k != nil {
			k[bit/64] |= 1 << (bit % 64)
		}
	}
}

// rulesOut reports whether the workflow surely has no such step.
func (k *knownSteps) rulesOut(id string) bool {
	for _, bit := range knownPlaces(id) {
		if k != nil && k[bit/64]&(1<<(bit%64)) == 0 {
			return true
		}
	}
	return false
}
