package e2e

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// startStuck runs stepkeep in dir, and returns once it waits for a server that never
// answers. ADDR and URL in the line stand for that server.
func startStuck(t *testing.T, dir, line string) *process {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	callers := make(chan net.Conn, 1)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			callers <- conn
		}
	}()
	addr := listener.Addr().String()
	line = strings.NewReplacer("ADDR", addr, "URL", "postgres://test@"+addr+"/test?connect_timeout=300").Replace(line)
	cmd := command(nil, binary(t, "cmd/stepkeep"), strings.Fields(line)...)
	cmd.Dir = dir
	p := start(t, cmd)
	p.await("its connection", func() bool { return len(callers) > 0 })
	conn := <-callers
	t.Cleanup(func() { _ = conn.Close() })
	return p
}

func TestAnInterruptedCommandBlamesTheSignalAndLeavesNoFile(t *testing.T) {
	t.Parallel()
	s, dir := startSidecar(t), t.TempDir()
	s.cli("backup", filepath.Join(dir, "old.jsonl")).exits(0)
	before := readFiles(t, dir)
	for line, want := range map[string]string{
		"backup new.jsonl --addr ADDR --timeout 5m": "the backup was not finished: interrupt signal received",
		"backup - --addr ADDR --timeout 5m":         "the backup was not finished: interrupt signal received",
		"restore old.jsonl --store URL":             "nothing was restored from old.jsonl: interrupt signal received",
		"migrate --from URL --to new":               "interrupt signal received; run the same command again",
	} {
		p := startStuck(t, dir, line)
		p.signal(syscall.SIGINT)
		p.fails(1, want)
		wantEqual(t, "the files after "+line, readFiles(t, dir), before)
	}
}

func TestASecondSignalEndsASidecarThatIsStillStarting(t *testing.T) {
	t.Parallel()
	p := startStuck(t, t.TempDir(), "serve --store URL --listen 127.0.0.1:0")
	p.await("its end", func() bool {
		_ = p.cmd.Process.Signal(syscall.SIGTERM) // it may have ended
		return p.ended()
	})
	p.exits(-1)
}

// The signal comes while the quickstart waits for "go list", which dies of it.
func TestAnInterruptedQuickstartBlamesTheSignal(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	check(t, os.Symlink("/bin/sh", filepath.Join(dir, "go")))
	writeFiles(t, dir, map[string]string{"list": "echo stuck >&2; exec sleep 300"})
	cmd := command([]string{"PATH=" + dir + ":" + os.Getenv("PATH")}, binary(t, "examples/quickstart"))
	cmd.Dir = dir
	p := start(t, cmd)
	p.says("stuck")
	p.signal(syscall.SIGINT)
	p.fails(1, "quickstart: interrupt signal received")
}
