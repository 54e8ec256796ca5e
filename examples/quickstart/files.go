package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// maxFiles keeps the quickstart quick.
const maxFiles = 20_000

// listFiles returns the regular files under dir, outside hidden directories.
// The paths are bytes because a JSON string would keep only UTF-8.
func listFiles(dir string) ([][]byte, error) {
	root, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read %q: %w", dir, err)
	}
	var paths [][]byte
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path != root && entry.IsDir() && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !entry.Type().IsRegular():
		case len(paths) == maxFiles:
			return fmt.Errorf("%q has over %d files; name a smaller directory", dir, maxFiles)
		default:
			paths = append(paths, []byte(path))
		}
		return nil
	})
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%q has no files to count; name a directory that has some, or none for Go's net/http", dir)
	}
	return paths, err
}

// defaultDir returns the source of net/http, which comes with Go.
func defaultDir(ctx context.Context) (string, error) {
	cmd := exec.CommandContext(ctx, "go", "list", "-f", "{{.Dir}}", "net/http")
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("cannot find the source of net/http, so name a directory: %w", err)
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}
