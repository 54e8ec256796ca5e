// Package caller tells which version of a shell script has called this process, and keeps
// a list of the steps that this version has reached. The sidecar needs that list to notice a
// renamed step, and no single call of "stepkeep step" knows it.
//
// It imports nothing of Stepkeep's.
package caller

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// keepFor is how long a list is kept after its last change, if its workflow never completes.
const keepFor = 30 * 24 * time.Hour

// A Script is one version of the script that runs a workflow's steps.
type Script struct {
	// Code is a checksum of its text.
	Code uint32
	// path is the file that lists its steps, one ID a line.
	path string
}

// Find returns the script that has called this process, or nil if that cannot be known.
func Find(workflowID string) *Script {
	code := checksum()
	cache, err := os.UserCacheDir()
	if code == 0 || err != nil {
		return nil
	}
	name := fmt.Sprintf("%x-%08x", sha256.Sum256([]byte(workflowID)), code)
	return &Script{Code: code, path: filepath.Join(cache, "stepkeep", "reached", name)}
}

// Reach adds a step to the list.
func (s *Script) Reach(stepID string) error {
	reached, err := s.Reached()
	if os.IsNotExist(err) {
		s.removeOldLists()
		err = os.MkdirAll(filepath.Dir(s.path), 0o700)
	}
	if err != nil || reached[stepID] {
		return err
	}
	file, err := os.OpenFile(s.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString(stepID + "\n")
	return err
}

// Reached returns the steps that this version has reached on this machine, in any run.
func (s *Script) Reached() (map[string]bool, error) {
	text, err := os.ReadFile(s.path)
	reached := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		reached[strings.TrimSuffix(line, "\n")] = true
	}
	return reached, err
}

// Forget removes the list, once the workflow has completed.
func (s *Script) Forget() {
	_ = os.Remove(s.path) // One that stays is removed when it is old.
}

func (s *Script) removeOldLists() {
	dir := filepath.Dir(s.path)
	entries, _ := os.ReadDir(dir) // There may be none yet.
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && time.Since(info.ModTime()) > keepFor {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // The next new list tries again.
		}
	}
}
