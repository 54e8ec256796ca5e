package pebblestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"

	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/stepkeep/stepkeep/journal"
)

// A manifest is a series of frames, with little-endian numbers:
//
//	checksum:4 length:2 type:1 bytes
const (
	frameHeader = 7
	wholeRecord = 1 // the type of a frame that is a record by itself
	sectorSize  = 512
)

// checkManifest refuses a damaged manifest. Pebble would take the damage for its
// end, and delete every table that is named after that.
func checkManifest(files vfs.FS, path string) error {
	f, err := files.Open(path)
	if err != nil {
		return err
	}
	manifest, err := io.ReadAll(f)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if manifestDamaged(manifest) {
		return fmt.Errorf("%w: %s fails its checksum; keep this directory, and make a new one with: stepkeep restore FILE --data NEW_DIR", journal.ErrDamaged, files.PathBase(path))
	}
	return nil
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
	sum := crc32.Checksum(frame[frameHeader-1:], crc32.MakeTable(crc32.Castagnoli))
	return binary.LittleEndian.Uint32(frame) == bits.RotateLeft32(sum, -15)+0xa282ead8
}
