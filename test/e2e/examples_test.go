package e2e

import (
	"debug/buildinfo"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestHelloBuildsInAnotherModuleWithoutPebbleAndReplays(t *testing.T) {
	t.Parallel()
	dir := otherModule(t, map[string]string{"main.go": readFile(t, root+"/examples/hello/main.go")})
	hello := filepath.Join(dir, "hello")
	goBuild(t, dir, "-o", hello, ".")
	info, err := buildinfo.ReadFile(hello)
	check(t, err)
	wantText(t, info.String(), "dep\t"+module, "dep\tgoogle.golang.org/grpc")
	if strings.Contains(info.String(), "pebble") {
		t.Errorf("a program that imports only the client links Pebble:\n%s", info)
	}

	s := startSidecar(t)
	wantEqual(t, "the first run", start(t, command(s.env(), hello)).exits(0), "making the greeting\nhello, world")
	s.kill()
	start(t, command(s.env(), hello)).fails(1, "stepkeep serve")
	s.serve()
	wantEqual(t, "the second run", start(t, command(s.env(), hello)).exits(0), "hello, world")
}

func bashAgent(t *testing.T, s *sidecar, args ...string) *process {
	t.Helper()
	return start(t, command(append(s.env(), shellPath(t)), root+"/examples/bash/agent.sh", args...))
}

// sentTexts returns the text of each message in the bash agent's outbox.
func sentTexts(t *testing.T, outbox string) (texts []string) {
	t.Helper()
	for line := range strings.Lines(readFile(t, outbox)) {
		var message struct{ Text string }
		check(t, json.Unmarshal([]byte(line), &message))
		texts = append(texts, message.Text)
	}
	return texts
}

func TestBashAgentSendsAnyTextOnce(t *testing.T) {
	for name, text := range map[string]string{
		"empty":       "",
		"punctuation": "-n \"a\" 'b' \\ \\(1) $(echo c) `echo d` $HOME * %s\t\x1b[2J\r\n日本語\n\n",
		"long":        strings.Repeat(`"`, 100_000),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, outbox, id := startSidecarAt(t, "127.0.0.1:0"), filepath.Join(t.TempDir(), "out box"), `-it's "1" $2`
			first := bashAgent(t, s, id, text, outbox).exits(0)
			wantText(t, first, `{"sent":"`)
			wantEqual(t, "the second run", bashAgent(t, s, id, text, outbox).exits(0), first)
			wantEqual(t, "the recorded result", s.stepkeep("status", "--result", "--", id), first)
			wantEqual(t, "the outbox", sentTexts(t, outbox), []string{text})
		})
	}
}

func TestBashAgentStopsAtAnUncertainStepUntilItIsResolved(t *testing.T) {
	t.Parallel()
	s, dir := startSidecar(t), t.TempDir()
	outbox := filepath.Join(dir, "outbox")
	bashAgent(t, s, workflowID, "hello", filepath.Join(dir, "missing", "outbox")).fails(1, "draft: running", "send: running")
	bashAgent(t, s, workflowID, "hello", outbox).fails(1, "draft: replayed", "stepkeep resolve job send")
	if _, err := os.Stat(outbox); err == nil {
		t.Fatal("the uncertain step ran again")
	}

	s.stepkeep("resolve", workflowID, "send", "--retry")
	bashAgent(t, s, workflowID, "hello", outbox).exits(0)
	wantEqual(t, "the outbox", sentTexts(t, outbox), []string{"hello"})
}

func TestShellExampleBuildsAndSendsOnceAcrossItsCrash(t *testing.T) {
	t.Parallel()
	s, dir := startSidecar(t), t.TempDir()
	release := func() *process {
		cmd := command(append(s.env(), shellPath(t)), "sh", "-c", readFile(t, root+"/examples/shell/release.sh"))
		cmd.Dir = dir
		return start(t, cmd)
	}
	build, _, _ := strings.Cut(strings.TrimPrefix(release().exits(-1), "have "), "\n")
	want := "have " + build + "\nannounced " + build + "\nbuilt\nsent"
	wantEqual(t, "the second run", release().exits(0), want)
	wantEqual(t, "the third run", release().exits(0), want)
}
