package txn

import "encoding/binary"

// RecordKey is the key of the entry that holds a log's own record.
const RecordKey = "w"

const numberSize = 8

// Text encodes a string with its length first, so that more can follow it in a key.
func Text(s string) string { return string(binary.AppendUvarint(nil, uint64(len(s)))) + s }

// Number encodes a time or a sequence number so that keys sort by it.
func Number[N int64 | uint64](n N) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(n)))
}

// SplitNumber takes a [Number] off the front of a key. A key that is too short gives 0.
func SplitNumber(key string) (n uint64, rest string) {
	if len(key) < numberSize {
		return 0, ""
	}
	return binary.BigEndian.Uint64([]byte(key[:numberSize])), key[numberSize:]
}

// A TimeIndex is a range of the shared index that orders logs by a time. Its keys are:
//
//	index time:8 log_id
type TimeIndex string

// The time indexes of the work that the engine does by itself.
const (
	// Timers has the earliest timer, or message to another log, of each log.
	Timers TimeIndex = "t"
	// Notifications has the earliest notification for the webhook of each log.
	Notifications TimeIndex = "n"
)

// From returns the first key of the index at a time.
func (x TimeIndex) From(t int64) string { return string(x) + Number(t) }

// Parse returns the time and the log's ID in one of the index's keys.
func (x TimeIndex) Parse(key string) (t int64, id string) {
	n, id := SplitNumber(key[len(x):])
	return int64(n), id
}

// A TimeEntry is a log's place in a time index. A Time of 0 means that it has none.
type TimeEntry struct {
	Index TimeIndex
	Time  int64
}
