package main

import (
	"bytes"
	"os"
	"path/filepath"

	"github.com/rogpeppe/go-internal/testscript"
)

// rot DIR TEXT flips a bit of the first TEXT in the newest write-ahead log.
func rot(ts *testscript.TestScript, args []string) {
	wals, err := filepath.Glob(filepath.Join(ts.MkAbs(args[0]), "*.log"))
	ts.Check(err)
	newest := wals[len(wals)-1]
	content, err := os.ReadFile(newest)
	ts.Check(err)
	at := bytes.Index(content, []byte(args[1]))
	if at < 0 {
		ts.Fatalf("%s does not hold %q", newest, args[1])
	}
	content[at] ^= 1
	ts.Check(os.WriteFile(newest, content, 0o600))
}
