// Package datadir finds and makes a data directory, keeps its files private, and keeps its
// witness and the seal that stops it from being served. The store on Pebble uses it, and so do
// the commands that work on a closed store.
package datadir

import (
	"cmp"
	"errors"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// SealFile keeps every sidecar out of its directory. Its first line says why.
	SealFile = "SEALED"
	// NextSealFile is a seal that is being written, and counts for nothing.
	NextSealFile = SealFile + ".new"
)

// Make creates dir and syncs each directory that gains an entry. Pebble
// would do that only for directories that it creates, and with a wider mode.
func Make(files vfs.FS, dir string) error {
	info, err := files.Stat(dir)
	if err == nil && !info.IsDir() {
		return errors.New("it is a file")
	}
	if err == nil {
		return nil
	}
	parent := files.PathDir(dir)
	if parent != dir {
		if err := Make(files, parent); err != nil {
			return err
		}
	}
	if err := files.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return Sync(files, parent)
}

// Sync makes a directory's entries durable.
func Sync(files vfs.FS, dir string) error {
	f, err := files.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Sealed returns a directory's seal, which is empty only if it has none.
func Sealed(files vfs.FS, dir string) (string, error) {
	f, err := files.Open(files.PathJoin(dir, SealFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer f.Close()
	seal, err := io.ReadAll(io.LimitReader(f, 64<<10))
	return cmp.Or(string(seal), "it has a file named "+SealFile), err
}

// Seal replaces a directory's seal, atomically and durably. An empty seal removes it. The
// caller holds the directory's lock.
func Seal(files vfs.FS, dir, seal string) error {
	path := files.PathJoin(dir, SealFile)
	if seal == "" {
		removeErr := files.Remove(path)
		return cmp.Or(removeErr, Sync(files, dir))
	}
	next := files.PathJoin(dir, NextSealFile)
	f, err := files.Create(next, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, writeErr := f.Write([]byte(seal))
	syncErr := f.Sync()
	closeErr := f.Close()
	if err := cmp.Or(writeErr, syncErr, closeErr); err != nil {
		return err
	}
	renameErr := files.Rename(next, path)
	return cmp.Or(renameErr, Sync(files, dir))
}
