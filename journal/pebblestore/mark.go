package pebblestore

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/stepkeep/stepkeep/internal/datadir"
)

// The mark file is one sector, with big-endian numbers:
//
//	checksum:4 count:1 (kind:1 number:8 length:8 checksum:4)* zeros
const (
	markHeader = 5
	extentSize = 21
	maxExtents = (sectorSize - markHeader) / extentSize
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A fileID names one of the files that Pebble only appends to.
type fileID struct {
	kind   byte
	number uint64
}

const (
	walKind      = 'w'
	manifestKind = 'm'
)

// An extent is the part of a file that has been synced: its first length bytes,
// which have this CRC-32C.
type extent struct {
	fileID
	length   int64
	checksum uint32
}

// A mark is a high-water mark: a separate file that says how much of each WAL, and of the manifest, has been synced.
//
// Pebble cannot tell damage near the end of such a file from a write that a crash cut short, and
// drops everything from there on. The mark tells them apart, since no crash harms what was synced.
//
// An extent is written after its sync has ended, so the mark is never ahead of what is durable.
// It is written before Pebble learns that the sync has ended, so the mark that a killed process
// leaves covers every acknowledged write. The extent only reaches the page cache, and the watchdog
// syncs it later. A power loss may therefore leave an older mark, which covers less but is still true.
type mark struct {
	file  vfs.File
	log   *slog.Logger
	dirty atomic.Bool
	warn  sync.Once

	mu      sync.Mutex
	extents []extent // oldest first
	sector  [sectorSize]byte
}

// readMark returns no extents if the mark is absent, as in a directory of an earlier
// release, or if it is damaged itself.
func readMark(files vfs.FS, dir string, log *slog.Logger) ([]extent, error) {
	sector, err := readFile(files, files.PathJoin(dir, datadir.MarkFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil || len(sector) == 0 {
		return nil, err
	}
	extents, ok := decodeMark(sector)
	if !ok {
		log.Warn("the mark of what was synced is damaged, so the end of the write-ahead log cannot be checked this time", "directory", dir)
	}
	return extents, nil
}

func decodeMark(sector []byte) (extents []extent, ok bool) {
	if len(sector) != sectorSize || binary.BigEndian.Uint32(sector) != crc32.Checksum(sector[4:], castagnoli) {
		return nil, false
	}
	for i := range min(int(sector[4]), maxExtents) {
		b := sector[markHeader+i*extentSize:]
		extents = append(extents, extent{
			fileID:   fileID{kind: b[0], number: binary.BigEndian.Uint64(b[1:])},
			length:   int64(binary.BigEndian.Uint64(b[9:])),
			checksum: binary.BigEndian.Uint32(b[17:]),
		})
	}
	return extents, true
}

// openMark replaces a directory's mark, durably, with these extents. No other extent may outlive
// this call, because Pebble may reuse the number of a file that a crash has lost.
func openMark(files vfs.FS, dir string, extents []extent, log *slog.Logger) (*mark, error) {
	file, err := files.OpenReadWrite(files.PathJoin(dir, datadir.MarkFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	m := &mark{file: file, log: log, extents: extents}
	writeErr := m.write()
	syncErr := file.Sync()
	if err := errors.Join(writeErr, syncErr); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return m, nil
}

// advance records a sync that has ended.
func (m *mark) advance(synced extent) {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.extents, func(e extent) bool { return e.fileID == synced.fileID })
	switch {
	case i >= 0:
		m.extents = slices.Delete(m.extents, i, i+1)
	case len(m.extents) == maxExtents: // The file that was synced longest ago is long out of use.
		m.extents = slices.Delete(m.extents, 0, 1)
	}
	m.extents = append(m.extents, synced)
	m.report(m.write())
	m.dirty.Store(true)
}

// forgetWALs drops the extents of the WALs. The caller must have flushed them all into tables.
func (m *mark) forgetWALs() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.extents = slices.DeleteFunc(m.extents, func(e extent) bool { return e.kind == walKind })
	m.report(m.write())
	m.dirty.Store(true)
}

func (m *mark) write() error {
	clear(m.sector[:])
	m.sector[4] = byte(len(m.extents))
	b := m.sector[:markHeader]
	for _, e := range m.extents {
		b = append(b, e.kind)
		b = binary.BigEndian.AppendUint64(b, e.number)
		b = binary.BigEndian.AppendUint64(b, uint64(e.length))
		b = binary.BigEndian.AppendUint32(b, e.checksum)
	}
	binary.BigEndian.PutUint32(m.sector[:], crc32.Checksum(m.sector[4:], castagnoli))
	_, err := m.file.WriteAt(m.sector[:], 0)
	return err
}

func (m *mark) sync() {
	if m.dirty.Swap(false) {
		m.report(m.file.SyncData())
	}
}

// report only logs a failure, since the store's writes are durable without the mark.
func (m *mark) report(err error) {
	if err != nil {
		m.warn.Do(func() {
			m.log.Warn("cannot mark what was synced, so later damage to the write-ahead log may go unseen", "error", err)
		})
	}
}

func (m *mark) close() error {
	m.sync()
	return m.file.Close()
}

// heldBy reports whether a file still has the extent.
func (e extent) heldBy(content []byte) bool {
	return int64(len(content)) >= e.length && crc32.Checksum(content[:e.length], castagnoli) == e.checksum
}

func readFile(files vfs.FS, path string) ([]byte, error) {
	f, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(f)
	return content, errors.Join(err, f.Close())
}
