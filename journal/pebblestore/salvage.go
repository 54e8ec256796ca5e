package pebblestore

import (
	"errors"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/stepkeep/stepkeep/internal/datadir"
)

// A Cut truncates a damaged WAL, so that its store can be opened again. It drops every write
// from the damage on. Each write builds on those before it, so none after a gap can be kept.
type Cut struct {
	files vfs.FS
	dir   string
	wals  []surveyedWAL
}

// PlanCut returns the cut that a directory needs, or nil if its WALs are whole. The
// caller holds the directory's lock.
func PlanCut(files vfs.FS, dir string) (*Cut, error) {
	desc, err := pebble.Peek(dir, files)
	if err != nil {
		return nil, err
	}
	found, err := surveyFiles(files, dir, desc, slog.Default())
	if err != nil || found.damaged() == nil {
		return nil, err
	}
	return &Cut{files: files, dir: dir, wals: found.damaged()}, nil
}

// Damage says which file is damaged, and how.
func (c *Cut) Damage() string { return c.wals[0].name + " " + c.wals[0].damage }

// Apply makes the cut, once it has copied each file that it changes into the directory keep.
// The store will then open as if it had done less, so the caller must have sealed it.
// If Apply is interrupted, a new plan finishes the cut.
func (c *Cut) Apply(keep string) error {
	if err := c.copyTo(keep); err != nil {
		return err
	}
	for _, later := range slices.Backward(c.wals[1:]) {
		if err := c.remove(later.name); err != nil {
			return err
		}
	}
	if err := c.shorten(c.wals[0]); err != nil {
		return err
	}
	return c.remove(datadir.MarkFile)
}

func (c *Cut) copyTo(keep string) error {
	if err := datadir.Make(c.files, keep); err != nil {
		return err
	}
	names := []string{datadir.MarkFile}
	for _, w := range c.wals {
		names = append(names, w.name)
	}
	for _, name := range names {
		err := vfs.Copy(c.files, c.files.PathJoin(c.dir, name), c.files.PathJoin(keep, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return datadir.Sync(c.files, keep)
}

func (c *Cut) remove(name string) error {
	err := c.files.Remove(c.files.PathJoin(c.dir, name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return datadir.Sync(c.files, c.dir)
}

func (c *Cut) shorten(w surveyedWAL) error {
	if w.readable == 0 {
		return c.remove(w.name)
	}
	path := c.files.PathJoin(c.dir, w.name)
	next := c.files.PathJoin(c.dir, "salvage.dbtmp")
	if err := vfs.LimitedCopy(c.files, path, next, w.readable); err != nil {
		return err
	}
	if err := c.files.Rename(next, path); err != nil {
		return err
	}
	return datadir.Sync(c.files, c.dir)
}
