package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

// edited is the one file that changes.
const edited = "fmt/print.go"

// snapshots compares Stepkeep with git, in turns, each on its own copy of Go's source tree.
func snapshots(n int) result {
	source := os.DirFS(filepath.Join(strings.TrimSpace(string(must(child("go", "env", "GOROOT").Output()))), "src"))
	ours, theirs := filepath.Join(*dataDir, "ours"), filepath.Join(*dataDir, "theirs")
	check(os.CopyFS(ours, source))
	check(os.CopyFS(theirs, source))
	git := func(commands ...string) time.Duration {
		start := time.Now()
		for _, command := range commands {
			options := []string{"-C", theirs, "-c", "gc.auto=0", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"}
			check(child("git", append(options, strings.Fields(command)...)...).Run())
		}
		return time.Since(start)
	}
	// Both take a file that is about as new as their record of it for changed.
	settle := func() {
		syscall.Sync()
		time.Sleep(3 * time.Second)
	}
	const add, commit, reset = "add -A", "commit -q -m edit", "reset -q --hard"
	s := startSidecar("workspace")
	defer s.stop()
	settle()
	git("init -q -b main")

	var gitSaves, gitRestores, saves, restores []time.Duration
	var rewound time.Time
	var want []byte
	_, err := client.Execute(context.Background(), s.client, "snapshots", func(ctx context.Context) (any, error) {
		if rewound.IsZero() {
			for i := range n + 1 {
				if i == 1 {
					settle()
				}
				edit(theirs)
				gitSaves, want = append(gitSaves, git(add, commit)), edit(ours)
				start := time.Now()
				must(client.Checkpoint(ctx, "tree", i, client.Workspace(ours)))
				saves = append(saves, time.Since(start))
			}
		} else {
			for i := range n + 1 {
				must(client.Checkpoint(ctx, "tree", i, client.Workspace(ours)))
			}
			restores = append(restores, time.Since(rewound))
			if !bytes.Equal(must(os.ReadFile(filepath.Join(ours, edited))), want) {
				fail("%s was not restored", edited)
			}
		}
		if len(restores) == n {
			return nil, nil
		}
		edit(theirs)
		edit(ours)
		gitRestores, rewound = append(gitRestores, git(reset)), time.Now()
		return nil, client.Rewind(ctx, "tree", "", client.MaxRewinds(n))
	})
	check(err)

	r := result{}
	contrast(r, "first", "ms", gitSaves[0], saves[0])
	contrast(r, "snapshot", "ms", percentile(gitSaves[1:], 50), percentile(saves[1:], 50))
	contrast(r, "restore", "ms", percentile(gitRestores, 50), percentile(restores, 50))
	return r
}

// edit adds a line to the file, and returns what it then holds.
func edit(dir string) []byte {
	path := filepath.Join(dir, edited)
	content := fmt.Appendln(must(os.ReadFile(path)), "//", time.Now())
	check(os.WriteFile(path, content, 0o644))
	return content
}
