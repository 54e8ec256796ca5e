package pebblestore

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/stepkeep/stepkeep/internal/datadir"
	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/journal"
)

// A witness keeps a [datadir.Witness] of a store, so that an older copy is not served in its place.
//
// Progress is measured by Pebble's sequence number, which only writes raise. A database whose number
// is behind its witness's has lost writes. The numbers of two unrelated databases cannot be compared,
// so each database has a lineage: an ID that its copies share. The store's ID cannot serve as that,
// because a migration carries it into a new database.
type witness struct {
	lineage []byte
	// found is the database's progress before this process wrote to it.
	found uint64
	// file is nil for a store in memory, or if there is nowhere to keep it. The store works without it.
	file *datadir.Witness
	log  *slog.Logger
	warn sync.Once
}

// find looks for the witness of a database, and changes neither.
func (w *witness) find(db *pebble.DB, dir string, opts Options) {
	w.log = opts.Logger
	if !datadir.OnDisk(opts.FS) {
		return
	}
	lineage, err := readLineage(db)
	if opts.NewLineage || errors.Is(err, journal.ErrNotFound) {
		lineage, err = []byte(rand.Text()), nil
	}
	if err == nil {
		w.lineage = lineage
		w.found = progress(db)
		w.file, err = datadir.FindWitness(dir, lineage)
	}
	w.report(err)
}

// readLineage returns a database's lineage. A store of format 1 has none, so the head of its first
// log is used. A copy that was taken just before the upgrade then has the same lineage.
func readLineage(db *pebble.DB) ([]byte, error) {
	lineage, err := get(db, []byte(lineageKey))
	if !errors.Is(err, journal.ErrNotFound) {
		return lineage, err
	}
	logs, err := db.NewIter(&pebble.IterOptions{LowerBound: []byte("l"), UpperBound: []byte("m")})
	if err != nil {
		return nil, err
	}
	var log string
	if logs.First() {
		key := logs.Key()[1:]
		length, size := binary.Uvarint(key)
		if size > 0 && length <= uint64(len(key)-size) {
			log = string(key[size:][:length])
		}
	}
	if err := logs.Close(); err != nil {
		return nil, err
	}
	return get(db, makeKey(log, headSpace, ""))
}

// isAhead reports whether the witness has seen writes that the database lacks.
func (w *witness) isAhead() bool {
	return w.file != nil && w.file.Progress() > w.found
}

// progress returns the sequence number of the next write, which Pebble shows only for a snapshot.
func progress(db *pebble.DB) uint64 {
	snapshot := db.NewSnapshot()
	defer func() { _ = snapshot.Close() }() // It never fails.
	return uint64(db.Metrics().Snapshots.EarliestSeqNum)
}

// sealOlderCopy seals an older copy, and returns why it is refused. A salvage that another user
// runs cannot see this user's witnesses, and goes by the seal. A seal that is already there stays.
func sealOlderCopy(dir string) error {
	lost := location.LostSeal(dir)
	seal, err := datadir.Sealed(datadir.Default, dir)
	if err == nil && seal == "" {
		err = datadir.Seal(datadir.Default, dir, lost+"\n")
	}
	return errors.Join(errors.New(lost), err)
}

// begin stores the lineage if it is new, and gives a database that has no witness its first.
// It does not advance an existing witness, so a copy is not refused just because the sidecar has started since.
func (w *witness) begin(db *pebble.DB) error {
	if w.lineage == nil {
		return nil
	}
	stored, _ := get(db, []byte(lineageKey))
	if !bytes.Equal(stored, w.lineage) {
		if err := db.Set([]byte(lineageKey), w.lineage, pebble.Sync); err != nil {
			return err
		}
	}
	if w.file == nil {
		return nil
	}
	if err := w.file.Advance(cmp.Or(w.file.Progress(), w.found)); err != nil {
		w.report(err)
		w.close()
		w.file = nil
	}
	return nil
}

// advancePast moves the witness past a batch that is durable. It is called before the batch is acknowledged.
func (w *witness) advancePast(db *pebble.DB, batch *pebble.Batch) {
	if w.file == nil {
		return
	}
	if batch.SeqNum() == 0 {
		// Pebble does not report the sequence number of a large batch, so a small batch is committed after it.
		batch = db.NewBatch()
		defer func() { _ = batch.Close() }()
		setErr := batch.Set([]byte(lineageKey), w.lineage, nil)
		commitErr := batch.Commit(pebble.Sync)
		if err := errors.Join(setErr, commitErr); err != nil {
			w.report(err)
			return
		}
	}
	next := uint64(batch.SeqNum()) + uint64(batch.Count())
	w.report(w.file.Advance(next))
}

func (w *witness) report(err error) {
	if err != nil {
		w.warn.Do(func() {
			w.log.Info("no witness is kept of the data directory, so an older copy in its place would not be noticed", "reason", err)
		})
	}
}

func (w *witness) close() {
	if w.file != nil {
		w.file.Close()
	}
}

// IsOlderCopy reports whether [Open] would refuse a directory as an older copy. It changes
// nothing there. The caller holds the directory's lock, which files must not take again.
func IsOlderCopy(files vfs.FS, dir string) (bool, error) {
	log := slog.New(slog.DiscardHandler)
	listener := &pebble.EventListener{
		DataCorruption: func(pebble.DataCorruptionInfo) {}, // The default is fatal.
	}
	db, err := pebble.Open(dir, &pebble.Options{FS: files, ReadOnly: true, Logger: logger{log: log}, EventListener: listener})
	if err != nil {
		return false, err
	}
	var w witness
	w.find(db, dir, Options{FS: files, Logger: log})
	return w.isAhead(), db.Close()
}
