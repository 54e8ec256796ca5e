package datadir

import (
	"fmt"
	"os"
	"path/filepath"
)

// defaultName is the data directory of a project.
const defaultName = ".stepkeep"

// Find returns the absolute path of the default data directory. That is the nearest .stepkeep that
// this user owns, from the working directory up to the root of its git repository, or
// else a new one in the working directory.
//
// Another user's directory is never chosen, since its owner could decide what has and has not run.
func Find() (string, error) {
	start, err := os.Getwd()
	if err == nil {
		start, err = filepath.EvalSymlinks(start)
	}
	if err != nil {
		return "", fmt.Errorf("cannot look for the data directory: %w", err)
	}
	for dir := start; ; dir = filepath.Dir(dir) {
		if path := filepath.Join(dir, defaultName); isOwnDirectory(path) {
			return path, nil
		}
		if exists(filepath.Join(dir, ".git")) || dir == filepath.Dir(dir) {
			break
		}
	}
	path := filepath.Join(start, defaultName)
	info, err := os.Stat(path)
	if err == nil && info.IsDir() && !isOwnDirectory(path) {
		return "", fmt.Errorf("the data directory %q belongs to another user; run as that user, or name a directory with --data", path)
	}
	return path, nil
}

// isOwnDirectory follows a symbolic link only if the user owns the link too.
func isOwnDirectory(path string) bool {
	link, err := os.Lstat(path)
	if err != nil || !isOwn(link) {
		return false
	}
	target, err := os.Stat(path)
	return err == nil && target.IsDir() && isOwn(target)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
