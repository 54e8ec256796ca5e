package pebblestore

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/stepkeep/stepkeep/journal"
)

// The keys of the database:
//
//	'f'                                      -> the format version, in decimal
//	'g'                                      -> the lineage, which witness.go explains
//	'i' key                                  -> an index entry
//	'l' uvarint(len(log)) log 'h'            -> sequence:8 hash:32
//	'l' uvarint(len(log)) log space:1 key    -> an event, an entry or a chunk
//
// The length keeps the keys of the log "a" apart from those of the log "ab". A log
// is therefore one range of keys, and is deleted with one tombstone.
const (
	formatKey  = "f"
	lineageKey = "g"
	headSpace  = journal.Space('h')
)

func logPrefix(b []byte, log string) []byte {
	b = append(b, 'l')
	b = binary.AppendUvarint(b, uint64(len(log)))
	return append(b, log...)
}

func appendKey(b []byte, log string, space journal.Space, key string) []byte {
	if space != journal.Index {
		b = logPrefix(b, log)
	}
	b = append(b, byte(space))
	return append(b, key...)
}

func makeKey(log string, space journal.Space, key string) []byte {
	return appendKey(make([]byte, 0, 4+len(log)+len(key)), log, space, key)
}

// prefixEnd returns the first key after all those that start with prefix,
// whose first byte is never 0xff.
func prefixEnd(prefix []byte) []byte {
	end := bytes.Clone(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return end
}

func encodeHead(h journal.Head) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, 40), h.Sequence), h.Hash[:]...)
}

func decodeHead(b []byte) (journal.Head, error) {
	if len(b) != 40 {
		return journal.Head{}, fmt.Errorf("%w: a log's head is malformed", journal.ErrDamaged)
	}
	return journal.Head{Sequence: binary.BigEndian.Uint64(b), Hash: journal.Hash(b[8:])}, nil
}
