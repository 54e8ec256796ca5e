package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// MarkFile says how much of each write-ahead log has been synced.
	MarkFile = "SYNCED"

	ignoreFile  = ".gitignore"
	privateMode = 0o600
)

var (
	storeFile = regexp.MustCompile(`^(\d{6,}\.(log|sst|blob)|(MANIFEST|OPTIONS)-\d+|marker\..+|.+\.dbtmp|RESERVE|SYNCED)$`)
	fixtures  = []string{"lost+found", "LOCK", ignoreFile, SealFile, NextSealFile}
)

// ignoreByName is for a directory that has other files too, which git must go on seeing.
const ignoreByName = `/[0-9][0-9][0-9][0-9][0-9][0-9]*.log
/[0-9][0-9][0-9][0-9][0-9][0-9]*.sst
/[0-9][0-9][0-9][0-9][0-9][0-9]*.blob
/MANIFEST-[0-9]*
/OPTIONS-[0-9]*
/marker.*
/*.dbtmp
/LOCK
/RESERVE
/SEALED*
/SYNCED
/damaged-[0-9]*/
/.gitignore
`

// IsStoreFile reports whether a name is that of a file which a store is made of.
func IsStoreFile(name string) bool { return storeFile.MatchString(name) }

// IsFixture reports whether a name may be in a directory that counts as empty.
func IsFixture(name string) bool { return slices.Contains(fixtures, name) }

// OnDisk reports whether files are the operating system's, and not a test's in memory.
func OnDisk(files vfs.FS) bool { return vfs.Root(files) == vfs.Default }

// Default is the operating system's file system, on which only its owner can read a new file.
var Default vfs.FS = privateFS{vfs.Default}

type privateFS struct{ vfs.FS }

func (p privateFS) Unwrap() vfs.FS { return p.FS }

// Create replaces a file. Setting the mode afterwards would be too late for
// somebody who had opened the file meanwhile.
func (p privateFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return p.OpenReadWrite(name, category)
}

func (p privateFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, privateMode)
	if err != nil {
		return nil, err
	}
	if err := f.Close(); err != nil {
		return nil, err
	}
	return p.FS.OpenReadWrite(name, category, options...)
}

// Protect hides the files that a store already has from other users, and all its files
// from git. It leaves alone whatever else is in the directory, and the directory's own mode.
// It goes on after a failure, since some file systems have no modes.
func Protect(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var failure error
	patterns := "*\n"
	for _, entry := range entries {
		name := entry.Name()
		if !IsStoreFile(name) && !IsFixture(name) {
			patterns = ignoreByName
		}
		if entry.Type().IsRegular() && (IsStoreFile(name) || name == "LOCK") {
			if err := os.Chmod(filepath.Join(dir, name), privateMode); err != nil {
				failure = fmt.Errorf("other users may be able to read it: %w", err)
			}
		}
	}
	return errors.Join(failure, ignore(dir, patterns))
}

// ignore writes a .gitignore unless there is one. An empty one is what a crash has left.
func ignore(dir, patterns string) error {
	path := filepath.Join(dir, ignoreFile)
	if info, err := os.Lstat(path); err == nil && info.Size() > 0 {
		return nil
	}
	if err := os.WriteFile(path, []byte(patterns), privateMode); err != nil {
		return fmt.Errorf("git may see it: %w", err)
	}
	return nil
}
