package pebblestore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"

	"github.com/stepkeep/stepkeep/internal/datadir"
	"github.com/stepkeep/stepkeep/internal/zerofill"
	"github.com/stepkeep/stepkeep/journal"
)

// format is the version of everything in the store: keys, records and entries.
// Format 2 adds events and fields to format 1, whose stores need only the new stamp.
const format = 2

// Options adjust a Store. The zero value is right for production.
type Options struct {
	// MinFree is the free space in bytes below which no new work begins. The
	// default is 512 MiB, or a tenth of the volume if that is less, but at
	// least 32 MiB.
	MinFree uint64
	// Logger gets Pebble's errors. The default is slog.Default.
	Logger *slog.Logger
	// MaxStall is how long the disk may take to answer before the store's
	// Health says that it is hung. The default is 5 s.
	MaxStall time.Duration
	// NewLineage opens a directory even if it is an older copy, and makes it a store
	// that no witness has seen. It is for a salvage.
	NewLineage bool
	// FS replaces the file system, for tests.
	FS vfs.FS
	// Now replaces the clock, for tests.
	Now func() time.Time
	// Fatal is called when a write to the log has failed, and must not return:
	// Pebble would then report the write as durable. The default logs the error
	// and ends the process.
	Fatal func(error)
}

// Open opens the store in dir, and creates it if there is none.
func Open(dir string, opts Options) (*Store, error) {
	if opts.FS == nil {
		opts.FS = datadir.Default
	}
	if opts.Now == nil {
		opts.Now = time.Now
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())

	if err := datadir.Make(opts.FS, dir); err != nil {
		return nil, fmt.Errorf("cannot create the data directory %q: %w", dir, err)
	}
	lock, err := lockUnsealed(opts.FS, dir)
	if err != nil {
		return nil, err
	}
	anchor := newAnchor(opts.FS, dir, opts.Logger)
	opts.FS = anchoredFS{opts.FS, anchor}
	s := &Store{
		lock:   lock,
		anchor: anchor,
		disk:   &disk{fs: opts.FS, dir: dir, minFree: opts.MinFree},
		now:    opts.Now,
		busy:   map[string]chan struct{}{},
		leased: map[string]journal.Tip{},
	}
	s.reader = reader{store: s}
	// A killed process leaves its reserve behind. Without room for a flush, Pebble's Open would wait for ever.
	s.disk.releaseReserve()
	err = s.disk.canFlush()
	if err == nil {
		err = s.openDB(dir, opts)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open the data directory %q: %w", dir, err), lock.Close())
	}
	if datadir.OnDisk(opts.FS) {
		if err := datadir.Protect(dir); err != nil {
			opts.Logger.Warn("cannot keep the journal private", "directory", dir, "error", err)
		}
	}
	s.disk.measure(0)
	s.startReclaimer()
	s.startWatchdog(cmp.Or(opts.MaxStall, defaultMaxStall), opts.Logger)
	return s, nil
}

// Created reports whether Open made the store, and did not find it.
func (s *Store) Created() bool { return s.created }

// lockUnsealed takes a directory's lock, unless the directory is sealed. Whoever seals a directory
// holds its lock, so the seal is read only after the lock has been tried.
func lockUnsealed(files vfs.FS, dir string) (*pebble.Lock, error) {
	lock, lockErr := pebble.LockDirectory(dir, files)
	sealErr := checkSeal(files, dir)
	_, unwritable := errors.AsType[*fs.PathError](lockErr)
	switch {
	case sealErr != nil && lockErr == nil:
		return nil, errors.Join(sealErr, lock.Close())
	case sealErr != nil:
		return nil, sealErr
	case unwritable:
		return nil, fmt.Errorf("cannot write to the data directory %q: %w", dir, lockErr)
	case lockErr != nil:
		return nil, fmt.Errorf("the data directory %q is in use by another sidecar; stop it or choose another directory (%w)", dir, lockErr)
	}
	return lock, nil
}

// checkSeal refuses a directory whose journal has moved away, has yet to arrive, or has lost writes.
func checkSeal(files vfs.FS, dir string) error {
	seal, err := datadir.Sealed(files, dir)
	if err != nil {
		return fmt.Errorf("cannot write to the data directory %q: %w", dir, err)
	}
	if seal != "" {
		reason, _, _ := strings.Cut(seal, "\n")
		return fmt.Errorf("the data directory %q is sealed: %s", dir, reason)
	}
	return nil
}

func (s *Store) openDB(dir string, opts Options) error {
	options := &pebble.Options{
		FS:     opts.FS,
		Lock:   s.lock,
		Logger: logger{opts.Logger, opts.Fatal},
		// Older formats take damage in the newest WAL for its end, and silently
		// drop what follows.
		FormatMajorVersion: pebble.FormatValueSeparation,
		// Memtables are charged to the cache.
		CacheSize:    32 << 20,
		MemTableSize: 4 << 20,
		// A table with a damaged block cannot be compacted, so newer ones pile up
		// on it. By default Pebble would soon block every write, for ever.
		L0StopWritesThreshold: math.MaxInt32,
	}
	// Every new step looks up a key that is not there.
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	desc, err := pebble.Peek(dir, opts.FS)
	if err != nil {
		return readError(err)
	}
	s.created = !desc.Exists
	found, err := surveyFiles(opts.FS, dir, desc, opts.Logger)
	if err != nil {
		return readError(err)
	}
	if err := found.refusal(dir); err != nil {
		return err
	}
	if err := checkPebbleFormat(dir, desc, options); err != nil {
		return readError(err)
	}

	s.mark, err = openMark(opts.FS, dir, found.extents, opts.Logger)
	if err != nil {
		return err
	}
	options.FS = watchedFS{FS: zerofill.FS{FS: bufferedFS{orderedFS{opts.FS}}}, mark: s.mark, anchor: s.anchor}
	paceFailures(options, opts.Logger)
	s.db, err = pebble.Open(dir, options)
	if err != nil {
		return errors.Join(readError(err), s.mark.close())
	}
	if err := s.admit(dir, opts); err != nil {
		return errors.Join(err, s.db.Close(), s.mark.close())
	}
	return nil
}

// admit checks that an open database may be served. It refuses an older copy before it writes anything to it.
func (s *Store) admit(dir string, opts Options) error {
	s.witness.find(s.db, dir, opts)
	if s.witness.isAhead() {
		return sealOlderCopy(dir)
	}
	if err := checkFormat(s.db); err != nil {
		return err
	}
	return s.witness.begin(s.db)
}

// checkPebbleFormat refuses another program's database that opening it would change.
func checkPebbleFormat(dir string, desc *pebble.DBDesc, options *pebble.Options) error {
	if !desc.Exists || desc.FormatMajorVersion >= options.FormatMajorVersion {
		return nil
	}
	// Pebble would upgrade the database. That is right only for an empty one, whose creation was cut short.
	readOnly := options.Clone()
	readOnly.ReadOnly = true
	db, err := pebble.Open(dir, readOnly)
	if err != nil {
		return err
	}
	return errors.Join(checkEmpty(db), db.Close())
}

// checkFormat refuses a store that this release cannot read, and stamps a new or an older one.
func checkFormat(db *pebble.DB) error {
	stamp, err := get(db, []byte(formatKey))
	if errors.Is(err, journal.ErrNotFound) {
		return stampFormat(db)
	}
	if err != nil {
		return err
	}
	version, err := strconv.Atoi(string(stamp))
	switch {
	case err != nil || version < 1 || version > format:
		return fmt.Errorf("it has format %q and this release reads format %d; use the newer stepkeep that wrote it", stamp, format)
	case version < format:
		return setFormat(db)
	}
	return nil
}

func setFormat(db *pebble.DB) error {
	return db.Set([]byte(formatKey), []byte(strconv.Itoa(format)), pebble.Sync)
}

func checkEmpty(db *pebble.DB) error {
	it, err := db.NewIter(nil)
	if err != nil {
		return err
	}
	used := it.First()
	if err := it.Close(); err != nil {
		return err
	}
	if used {
		return errors.New("it holds a database that is not Stepkeep's; choose another directory")
	}
	return nil
}

func stampFormat(db *pebble.DB) error {
	if err := checkEmpty(db); err != nil {
		return err
	}
	// A new store's first WAL has the old format, so the flush moves on from it.
	if err := db.Flush(); err != nil {
		return err
	}
	return setFormat(db)
}

// Close implements [journal.Store].
func (s *Store) Close() error {
	s.mu.Lock()
	closed := s.closed
	s.closed = true
	s.mu.Unlock()
	if closed {
		return nil
	}
	s.reclaimer.stop()
	s.users.Wait()
	s.watchdog.stop()
	s.witness.close()
	s.disk.releaseReserve()
	flushed, err := s.flush()
	err = errors.Join(err, s.db.Close())
	if flushed && err == nil {
		s.mark.forgetWALs()
		s.removeFlushedWALs()
	}
	return errors.Join(err, s.mark.close(), s.lock.Close())
}

// flush moves the WAL into a table, where damage costs one block and not all that follows.
// It gives up on a failing disk, where a flush never ends, since the WAL has everything.
func (s *Store) flush() (flushed bool, _ error) {
	s.anchor.checkAll()
	if s.anchor.lost() != nil || s.disk.canFlush() != nil {
		return false, nil
	}
	done, err := s.db.AsyncFlush()
	if err != nil {
		return false, err
	}
	select {
	case <-done:
		return true, nil
	case <-time.After(2 * time.Second):
		return false, nil
	}
}

// removeFlushedWALs removes all but the newest, once a flush has made them obsolete.
// Pebble keeps them for recycling, and would remove them when it is next opened.
func (s *Store) removeFlushedWALs() {
	names, _ := s.disk.fs.List(s.disk.dir) // A WAL that is left behind does no harm.
	wals := map[wal.NumWAL]string{}
	for _, name := range names {
		if number, _, ok := wal.ParseLogFilename(name); ok {
			wals[number] = name
		}
	}
	numbers := slices.Sorted(maps.Keys(wals))
	for _, number := range numbers[:max(0, len(numbers)-1)] {
		_ = s.disk.fs.Remove(s.disk.fs.PathJoin(s.disk.dir, wals[number]))
	}
}

// A logger passes Pebble's messages to slog. Its Fatalf never returns, or Pebble would report a failed commit as durable.
type logger struct {
	log   *slog.Logger
	fatal func(error)
}

func (l logger) Infof(format string, args ...any) {
	l.log.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

func (l logger) Errorf(format string, args ...any) {
	l.log.Error("pebble", "error", fmt.Sprintf(format, args...))
}

func (l logger) Fatalf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	if l.fatal != nil {
		l.fatal(err)
	}
	l.log.Error("the store cannot go on; everything acknowledged is safe, so fix the disk and start again", "error", err)
	os.Exit(1)
}
