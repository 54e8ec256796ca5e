package operate

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// replaceFile writes a file that appears whole or not at all. It keeps the mode of
// one that it replaces, and a new one is its owner's alone. check, unless it is
// nil, reads what was written before that gets its name.
func replaceFile(path string, write func(io.Writer) error, check func(io.Reader) error) error {
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".unfinished-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }() // it is gone if all went well
	defer f.Close()
	if old, err := os.Stat(path); err == nil {
		_ = f.Chmod(old.Mode().Perm()) // at worst it is more private
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	w := bufio.NewWriter(f)
	if err := cmp.Or(write(w), w.Flush(), f.Sync()); err != nil {
		return err
	}
	if check != nil {
		if err := check(io.NewSectionReader(f, 0, 1<<62)); err != nil {
			return err
		}
	}
	if err := f.Close(); err != nil {
		return err
	} else if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = errors.Join(dir.Sync(), dir.Close()) // not every system can
	}
	return nil
}
