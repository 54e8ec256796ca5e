package pebblestore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"

	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/journal"
)

// A survey is the result of checking a closed store's manifest and WALs against its mark.
type survey struct {
	// extents are those of the mark that still matter.
	extents []extent
	// wals are the WALs that have not been flushed, oldest first. They include any that are missing.
	wals []surveyedWAL
}

type surveyedWAL struct {
	name string
	// readable is the offset at which the last whole record before any damage ends.
	readable int64
	// damage says what is wrong with the WAL. It is empty if nothing is.
	damage string
}

// damaged returns the first damaged WAL and all that follow it.
func (s survey) damaged() []surveyedWAL {
	i := slices.IndexFunc(s.wals, func(w surveyedWAL) bool { return w.damage != "" })
	if i < 0 {
		return nil
	}
	return s.wals[i:]
}

// refusal returns an error if opening the store would drop writes that were synced.
func (s survey) refusal(dir string) error {
	wals := s.damaged()
	if wals == nil {
		return nil
	}
	return fmt.Errorf("%w: its write-ahead log %s %s, so steps that have run would run again; "+
		"to keep what is left and take the rest as uncertain: %s",
		journal.ErrDamaged, wals[0].name, wals[0].damage, location.SalvageCommand(dir))
}

// surveyFiles changes nothing. It returns an error for damage that a salvage cannot get past.
func surveyFiles(files vfs.FS, dir string, desc *pebble.DBDesc, log *slog.Logger) (survey, error) {
	marked, err := readMark(files, dir, log)
	if err != nil {
		return survey{}, err
	}
	if !desc.Exists {
		return survey{}, checkUnused(files, dir, marked)
	}
	manifest, err := readFile(files, desc.ManifestFilename)
	if err != nil {
		return survey{}, err
	}
	name := files.PathBase(desc.ManifestFilename)
	current, _ := parseFileID(name)
	first := firstUnflushed(manifest)
	marked = slices.DeleteFunc(marked, func(e extent) bool {
		unflushed := e.kind == walKind && e.number >= first
		return e.fileID != current && !unflushed
	})
	// Pebble would take damage for the manifest's end, and delete every table that is named after that.
	if manifestDamaged(manifest) || !findExtent(marked, current).heldBy(manifest) {
		return survey{}, beyondSalvage(name + " fails its checksum")
	}
	wals, err := surveyWALs(files, dir, first, marked)
	return survey{extents: marked, wals: wals}, err
}

// checkUnused refuses a store that has lost its marker. Pebble would start afresh and delete the tables.
func checkUnused(files vfs.FS, dir string, marked []extent) error {
	names, err := files.List(dir)
	hasSyncedWAL := slices.ContainsFunc(marked, func(e extent) bool { return e.kind == walKind })
	if hasSyncedWAL || slices.ContainsFunc(names, isTable) {
		return beyondSalvage("it has been written to, but has no marker of its manifest")
	}
	return err
}

func isTable(name string) bool { return strings.HasSuffix(name, ".sst") }

func beyondSalvage(damage string) error {
	return fmt.Errorf("%w: %s; keep this directory, and make a new one with: stepkeep restore FILE --data NEW_DIR",
		journal.ErrDamaged, damage)
}

// findExtent returns a file's extent. If the file has none, it returns an empty extent, which every file holds.
func findExtent(extents []extent, id fileID) extent {
	for _, e := range extents {
		if e.fileID == id {
			return e
		}
	}
	return extent{fileID: id}
}

func surveyWALs(files vfs.FS, dir string, first uint64, marked []extent) ([]surveyedWAL, error) {
	present, err := wal.Scan(wal.Dir{FS: files, Dirname: dir})
	if err != nil {
		return nil, err
	}
	var numbers []uint64
	for _, log := range present {
		if uint64(log.Num) >= first {
			numbers = append(numbers, uint64(log.Num))
		}
	}
	for _, e := range marked {
		if e.kind == walKind && e.length > 0 && !slices.Contains(numbers, e.number) {
			numbers = append(numbers, e.number)
		}
	}
	slices.Sort(numbers)

	wals := make([]surveyedWAL, len(numbers))
	for i, number := range numbers {
		w := &wals[i]
		w.name = fmt.Sprintf("%06d.log", number)
		content, err := readFile(files, files.PathJoin(dir, w.name))
		if errors.Is(err, fs.ErrNotExist) {
			w.damage = "is missing"
			continue
		}
		if err != nil {
			return nil, err
		}
		log, _ := present.Get(wal.NumWAL(number))
		w.readable, err = readWAL(log)
		synced := findExtent(marked, fileID{walKind, number})
		torn := errors.Is(err, record.ErrUnexpectedEOF) && i == len(numbers)-1
		switch {
		case err != nil && !isBadRecord(err):
			return nil, err
		case int64(len(content)) < synced.length:
			w.damage = fmt.Sprintf("has only %d of the %d bytes that were synced", len(content), synced.length)
		case !synced.heldBy(content), err != nil && !torn:
			w.damage = fmt.Sprintf("cannot be read from byte %d on", w.readable)
		}
	}
	return wals, nil
}

// isBadRecord reports whether an error is about a WAL's content, and not a failure of the disk.
func isBadRecord(err error) bool {
	return errors.Is(err, record.ErrUnexpectedEOF) || errors.Is(err, record.ErrInvalidChunk) ||
		errors.Is(err, record.ErrZeroedChunk) || pebble.IsCorruptionError(err)
}

// readWAL returns where the whole records of a WAL end. If that is not the WAL's proper end, the error says why.
func readWAL(log wal.LogicalLog) (int64, error) {
	records := log.OpenForRead()
	defer func() { _ = records.Close() }() // Nothing was written.
	for {
		_, offset, err := records.NextRecord()
		if errors.Is(err, io.EOF) {
			return offset.Physical, nil
		}
		if err != nil {
			return offset.Physical, err
		}
	}
}
