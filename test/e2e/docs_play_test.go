package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// A page with programs is played once for each language, from top to bottom, in one shell
// with a sidecar of its own. What becomes of a program depends on the text around it:
//
//   - If the paragraph before it says to save it "as `agent.py`", it is written to that file.
//     The page's sh blocks run it, and those that name the file belong to its language alone.
//   - If the next block, past its forms in other languages, is an sh block, it is a worker.
//     It runs in the background until the page ends.
//   - Otherwise it runs to its end.
//
// A program that runs to its end, and each sh block, must print the text block that follows
// it, where ... stands for anything, or nothing if none follows. The sh blocks before the
// first program install things, and are not run.
func TestProgramsPrintWhatTheirPagesShow(t *testing.T) {
	t.Parallel()
	for _, p := range manual(t) {
		first := slices.IndexFunc(p.fenced, block.isProgram)
		for _, l := range languages {
			if !slices.ContainsFunc(p.code(l.tag), block.isProgram) {
				continue
			}
			t.Run(p.name()+"/"+l.tag, func(t *testing.T) {
				t.Parallel()
				dir, env := l.prepare(t, p)
				startReader(t, p, dir, env).play(l, p.fenced[first:])
			})
		}
	}
}

// These pages have no program, and their sh blocks need only a sidecar.
func TestRecipesPrintWhatTheirPagesShow(t *testing.T) {
	t.Parallel()
	for _, name := range []string{
		"reference/protocol.md", "reference/limits.md", "start/shell.md", "operate/backup.md", "operate/recovery.md", "operate/export.md",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			checkRecipes(t, name)
		})
	}
}

func TestRecipesForPostgreSQLPrintWhatTheirPagesShow(t *testing.T) {
	t.Parallel()
	database := pgtest.Start(t)
	admin := "postgres://test@" + database.Addr + "/postgres"
	checkRecipes(t, "operate/postgres.md", "DB="+database.Addr, "ADMIN="+admin)
	checkRecipes(t, "operate/migrate.md", "STORE="+admin)
	checkRecipes(t, "operate/failover.md", "STORE="+admin+"?schema=failover")
}

// checkRecipes runs all the sh blocks of a page, and none of its code.
func checkRecipes(t *testing.T, name string, env ...string) {
	p := readPage(t, root+"/docs/"+name)
	if len(p.blocks("sh")) == 0 {
		t.Fatal("found no recipes")
	}
	startReader(t, p, t.TempDir(), env).play(language{}, p.fenced)
}

// A reader types the blocks of a page into one shell.
type reader struct {
	t     *testing.T
	page  page
	shell *process
	// input takes the path of each script that the shell is to run.
	input *os.File
	// scripts is a directory for those scripts and for the output of workers.
	scripts string
	typed   int
}

const endOfBlock = "=== end of the block ==="

// readerShell runs one script for each line of its input. When the input ends, as it also does
// if the test dies, the shell kills its process group, and so whatever the page left running.
const readerShell = `exec 2>&1
go() { [ "$1" = mod ] || command go "$@"; } # the directory is a module already
while read -r next_script; do . "$next_script" </dev/null; echo "` + endOfBlock + `"; done
kill -KILL -- -$$`

func startReader(t *testing.T, p page, dir string, env []string) *reader {
	t.Helper()
	s := startSidecarAt(t, "127.0.0.1:0")
	stdin, input, err := os.Pipe()
	check(t, err)
	defer stdin.Close()

	cmd := command(slices.Concat(s.env(), []string{shellPath(t)}, env), "bash", "-c", readerShell)
	cmd.Dir = dir
	cmd.Stdin = stdin
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	r := &reader{t: t, page: p, input: input, scripts: t.TempDir()}
	r.shell = start(t, cmd)
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // the shell may have ended
		_ = input.Close()
	})
	return r
}

// play goes through blocks as a reader who writes in language l.
func (r *reader) play(l language, blocks []block) {
	for i, b := range blocks {
		rest := blocks[i+1:]
		switch {
		case b.language == "sh" && !r.page.isForAnotherLanguage(b, l.tag):
			r.expect(b, b.text, shownBy(rest))
		case b.language != l.tag || !b.isProgram():
		case b.savedAs() != "":
			l.save(r.t, r.page, b, filepath.Join(r.shell.cmd.Dir, b.savedAs()))
		default:
			r.runProgram(l, b, pastOtherForms(b, rest))
		}
	}
}

func (r *reader) runProgram(l language, b block, rest []block) {
	file := fmt.Sprintf(".line%d/main%s", b.line, l.extension)
	l.save(r.t, r.page, b, filepath.Join(r.shell.cmd.Dir, file))
	run := l.run + " " + file
	if len(rest) == 0 || rest[0].language != "sh" {
		r.expect(b, run+` || echo "exit status $?"`, shownBy(rest))
		return
	}
	// A worker that fails ends the shell, which might otherwise wait for it.
	output := filepath.Join(r.scripts, fmt.Sprint("worker", b.line))
	r.expect(b, fmt.Sprintf("( { %s >%q 2>&1 || { cat %[2]q; kill -KILL -- -$$; }; } & )", run, output), "")
}

// pastOtherForms drops the blocks that show the program b in other languages.
func pastOtherForms(b block, rest []block) []block {
	seen := []string{b.language}
	for len(rest) > 0 && rest[0].isProgram() && !slices.Contains(seen, rest[0].language) {
		seen = append(seen, rest[0].language)
		rest = rest[1:]
	}
	return rest
}

// shownBy returns the output that a page shows at the start of blocks, if it shows any.
func shownBy(blocks []block) string {
	if len(blocks) == 0 || blocks[0].language != "text" {
		return ""
	}
	return strings.TrimSpace(blocks[0].text)
}

// onlyLooks matches a script whose commands change nothing.
var onlyLooks = regexp.MustCompile(`^((\w+=\$\()?stepkeep (status|approvals|list|steps|history)\b.*\n)+$`)

// ellipsis matches a quoted ... with the spaces round it, which a page may add to line up columns.
var ellipsis = regexp.MustCompile(` *\\\.\\\.\\\. *`)

// expect runs a script, and stops the test unless it prints what is shown. A script that only looks
// is repeated until it does, since a person gives a worker time between two commands.
func (r *reader) expect(b block, script, shown string) {
	r.t.Helper()
	want := regexp.MustCompile(`(?s)^` + ellipsis.ReplaceAllString(regexp.QuoteMeta(shown), `.+`) + `$`)
	var got string
	poll.Holds(func() bool {
		got = r.run(script)
		return want.MatchString(got) || !onlyLooks.MatchString(script)
	})
	if !want.MatchString(got) {
		r.t.Fatalf("%s:%d printed:\n%s\nbut the page shows:\n%s", r.page.name(), b.line, got, shown)
	}
}

// slowConnection matches what the TypeScript SDK logs if a busy machine is slow to connect it.
var slowConnection = regexp.MustCompile(`(?m)^stepkeep: waiting for the sidecar at \S+\n`)

// run has the shell run a script, and returns what it printed.
func (r *reader) run(script string) string {
	r.t.Helper()
	path := filepath.Join(r.scripts, "block")
	check(r.t, os.WriteFile(path, []byte(script), 0o600))
	_, _ = fmt.Fprintln(r.input, path) // if the shell has ended, await says so with its output
	r.typed++
	r.shell.await("the end of "+script, func() bool { return strings.Count(r.shell.stdout.String(), endOfBlock) == r.typed })
	printed := strings.Split(r.shell.stdout.String(), endOfBlock)[r.typed-1]
	return strings.TrimSpace(slowConnection.ReplaceAllString(printed, ""))
}
