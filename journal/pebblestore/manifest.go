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

// manifestDamaged tells damage from a torn write. Each record is synced before
// the next is written, so a tear is in the last, which it cuts short or leaves
// with a sector of zeros.
func manifestDamaged(manifest []byte) bool {
	good := 0
	for records := record.NewReader(bytes.NewReader(manifest), 0); ; good = int(records.Offset()) {
		r, err := records.Next()
		if err != nil {
			break
		} else if _, err := io.Copy(io.Discard, r); err != nil {
			break
		}
	}
	for at := good + 1; at+frameHeader < len(manifest); at++ {
		later := manifest[at:]
		if n := frameSize(later); later[frameHeader-1] == wholeRecord && n <= len(later) && checksumHolds(later[:n]) {
			return true
		}
	}
	for at := good; at < len(manifest); at += sectorSize - at%sectorSize {
		if sector := manifest[at:min(at+sectorSize-at%sectorSize, len(manifest))]; len(bytes.Trim(sector, "\x00")) == 0 {
			return false
		}
	}
	// The last frame is all there if either its length or its checksum says so.
	last := manifest[good:]
	return len(last) > frameHeader && (frameSize(last) == len(last)) != checksumHolds(last)
}

func frameSize(frame []byte) int { return frameHeader + int(binary.LittleEndian.Uint16(frame[4:])) }

// checksumHolds checks the masked CRC-32C of a frame's type and bytes.
func checksumHolds(frame []byte) bool {
	sum := crc32.Checksum(frame[frameHeader-1:], castagnoli)
	return binary.LittleEndian.Uint32(frame) == bits.RotateLeft32(sum, -15)+0xa282ead8
}
