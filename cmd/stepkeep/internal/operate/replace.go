package operate

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// replaceFile writes a file that appears whole or not at all. A file that is replaced keeps its
// mode, and a new one is readable only by its owner. If check is not nil, it reads the new
// content before the file gets its name, and can refuse it.
func replaceFile(path string, write func(io.Writer) error, check func(io.Reader) error) error {
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".unfinished-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }() // After a rename there is nothing to remove.
	defer f.Close()
	old, err := os.Stat(path)
	if err == nil {
		_ = f.Chmod(old.Mode().Perm()) // If this fails, the file is only more private.
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	w := bufio.NewWriter(f)
	if err := write(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if check != nil {
		if err := check(io.NewSectionReader(f, 0, 1<<62)); err != nil {
			return err
		}
	}
	if err := f.Close(); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	syncDirectory(filepath.Dir(path))
	return nil
}

// syncDirectory makes a rename durable, on the systems that can sync a directory.
func syncDirectory(path string) {
	dir, err := os.Open(path)
	if err != nil {
		return
	}
	defer dir.Close()
	_ = dir.Sync()
}
