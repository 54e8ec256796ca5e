package pebblestore

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"math/bits"

	"github.com/cockroachdb/pebble/v2/record"
)

// A manifest is a series of frames, with little-endian numbers:
//
//	checksum:4 length:2 type:1 bytes
const (
	frameHeader = 7
	wholeRecord = 1 // the type of a frame that is a record by itself
	sectorSize  = 512
)

// The fields that a record starts with, in this order, if it has them.
const (
	comparerTag       = 1
	firstUnflushedTag = 2
)

// firstUnflushed returns the number of the oldest WAL whose writes are in no table.
// Pebble does not read the older ones, and may have removed them.
func firstUnflushed(manifest []byte) (number uint64) {
	records := record.NewReader(bytes.NewReader(manifest), 0)
	for {
		r, err := records.Next()
		if err != nil {
			return number
		}
		edit, err := io.ReadAll(r)
		if err != nil {
			return number
		}
		fields := bytes.NewBuffer(edit)
		tag, _ := binary.ReadUvarint(fields)
		if tag == comparerTag {
			length, _ := binary.ReadUvarint(fields)
			fields.Next(int(min(length, uint64(fields.Len()))))
			tag, _ = binary.ReadUvarint(fields)
		}
		if tag == firstUnflushedTag {
			number, _ = binary.ReadUvarint(fields)
		}
	}
}

// manifestDamaged reports whether a manifest has damage that no torn write explains. Pebble syncs each
// record before it writes the next. So a crash can tear only the last record, which it either cuts short
// or leaves with a sector of zeros.
func manifestDamaged(manifest []byte) bool {
	good := readableLength(manifest)
	if hasWholeRecordAfter(manifest, good) {
		return true
	}
	if hasZeroSectorFrom(manifest, good) {
		return false
	}
	last := manifest[good:]
	if len(last) <= frameHeader {
		return false
	}
	// If the length or the checksum fits, the last frame was written in full. If only one fits, it has changed since.
	lengthFits := frameSize(last) == len(last)
	return lengthFits != checksumHolds(last)
}

// readableLength returns where the records that Pebble can read end.
func readableLength(manifest []byte) (length int) {
	records := record.NewReader(bytes.NewReader(manifest), 0)
	for {
		r, err := records.Next()
		if err != nil {
			return length
		}
		_, err = io.Copy(io.Discard, r)
		if err != nil {
			return length
		}
		length = int(records.Offset())
	}
}

func hasWholeRecordAfter(manifest []byte, offset int) bool {
	for at := offset + 1; at+frameHeader < len(manifest); at++ {
		later := manifest[at:]
		size := frameSize(later)
		if later[frameHeader-1] == wholeRecord && size <= len(later) && checksumHolds(later[:size]) {
			return true
		}
	}
	return false
}

// hasZeroSectorFrom also counts the parts of sectors at which the range begins and ends.
func hasZeroSectorFrom(manifest []byte, offset int) bool {
	for at := offset; at < len(manifest); {
		end := min(at+sectorSize-at%sectorSize, len(manifest))
		if len(bytes.Trim(manifest[at:end], "\x00")) == 0 {
			return true
		}
		at = end
	}
	return false
}

func frameSize(frame []byte) int { return frameHeader + int(binary.LittleEndian.Uint16(frame[4:])) }

// checksumHolds checks the masked CRC-32C of a frame's type and bytes.
func checksumHolds(frame []byte) bool {
	sum := crc32.Checksum(frame[frameHeader-1:], castagnoli)
	return binary.LittleEndian.Uint32(frame) == bits.RotateLeft32(sum, -15)+0xa282ead8
}
