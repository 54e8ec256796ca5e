//go:build unix

package workspace_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/stepkeep/stepkeep/client/workspace"
	"github.com/stepkeep/stepkeep/internal/testing/gittest"
)

// captured returns the files that a snapshot holds.
func (f *fixture) captured(t *testing.T) []string {
	t.Helper()
	other := f.elsewhere(t.TempDir())
	other.restore(f.snapshot())
	state := other.state()
	maps.DeleteFunc(state, func(_, state string) bool { return state[0] == 'd' })
	return slices.Sorted(maps.Keys(state))
}

func (f *fixture) git(t *testing.T, args ...string) string {
	t.Helper()
	return gittest.Run(t, f.dir, args...)
}

func TestIgnoreRulesAgreeWithGit(t *testing.T) {
	gittest.Home(t)
	f := start(t)
	f.git(t, "init", "-q")
	for _, dir := range []string{"", "sub/", "sub/deep/", "build/", "sub/build/", "doc/a/b/", "we[i]rd/"} {
		for _, name := range []string{"a.log", "keep.log", "b.txt", "out", "#hash", "!bang", "space ", "x1", "報告.md"} {
			f.write(dir + name + "=")
		}
	}
	f.write("sub/deep/link->../../doc")
	for _, c := range [][2]string{
		{"*.log\n!keep.log", "keep.log"},
		{"*.log", "!a.log"},
		{"/out\nbuild/", "!build/"},
		{"build\n!build/b.txt", "/deep/out"},
		{"build/*\n!build/b.txt", "deep/"},
		{"doc/**/b.txt\n**/deep/out\nsub/**/x1", ""},
		{"doc/**\n!doc/a/", "*\n!.gitignore"},
		{"*\n!*/\n!*.txt", "!out"},
		{"#hash\n\\!bang\nout  \nspace\\ ", "\\#hash"},
		{"x[0-9]\n?.txt\n[!a]*.log\n*[[:space:]]", "報*"},
		{"link/\nwe\\[i\\]rd/out\n[unclosed", "/*/\n"},
		{"\xef\xbb\xbf*.log\r\nbuild/\r\n", "\xef\xbb\xbf!a.log\r\nout\r\n"},
	} {
		f.write(".gitignore="+c[0], "sub/.gitignore="+c[1], "we[i]rd/.gitignore="+c[1])
		want := strings.FieldsFunc(f.git(t, "ls-files", "-z", "--others", "--exclude-standard"), func(r rune) bool { return r == 0 })
		changes, err := f.elsewhere(t.TempDir()).open().Plan(t.Context(), f.snapshot())
		must(t, err)
		var got []string
		for _, c := range changes {
			if !f.stat(c.Path).IsDir() {
				got = append(got, c.Path)
			}
		}
		slices.Sort(want)
		equal(t, c[0]+" with "+c[1], got, want)
	}
}

func TestStepkeepignoreBeatsGitignoreHoweverItWasSaved(t *testing.T) {
	const rules = "secret\r\n!dist/\r\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(rules)
	must(t, err)
	for _, text := range []string{rules, "\xef\xbb\xbf" + rules, utf16} {
		f := start(t, ".stepkeepignore="+text, ".gitignore=dist/", "sub/.gitignore=!secret", "sub/secret=1", "dist/app=1")
		equal(t, "what is saved", f.captured(t), []string{".gitignore", ".stepkeepignore", "dist/app", "sub/.gitignore"})
	}
}

func TestEnvFilesAreIgnoredUnlessNegated(t *testing.T) {
	f := start(t, ".env=1", "sub/.env.local=1", ".env.example=1", ".envrc=1")
	equal(t, "what is saved", f.captured(t), []string{".envrc"})
	f.write(".stepkeepignore=!.env.example")
	equal(t, "what is saved", f.captured(t), []string{".env.example", ".envrc", ".stepkeepignore"})
}

func TestAnIgnoreFileOverItsLimitIsRefused(t *testing.T) {
	f := start(t, "sub/.gitignore="+strings.Repeat("#", mib+1))
	_, err := f.open().Snapshot(t.Context(), nil)
	wantError(t, err, `"sub": its .gitignore is 1048577 bytes`)
}

func TestEveryGitIsLeftByteForByte(t *testing.T) {
	gittest.Home(t)
	f := start(t, "a=1", "nested/b=1", ".gitignore=!.git")
	nested := f.elsewhere(f.path("nested"))
	commit := func() {
		nested.git(t, "add", "b")
		nested.git(t, "commit", "-qm", "change")
		f.git(t, "add", "a")
		f.git(t, "commit", "-qm", "change")
	}
	f.git(t, "init", "-q")
	nested.git(t, "init", "-q")
	commit()
	f.git(t, "worktree", "add", "-q", "tree")
	equal(t, "what is saved", f.captured(t), []string{".gitignore", "a", "nested/b", "tree/a"})
	ref, old := f.snapshot(), f.state()

	f.write("a=2", "nested/b=2", "tree/a=2", "later/.git=gitdir: elsewhere")
	commit()
	want := f.state()
	for _, name := range []string{"a", "nested/b", "tree/a"} {
		want[name] = old[name]
	}
	f.roundTrip(ref, want)
}

func TestARestoreLeavesWhatTheOldOrThePresentRulesExclude(t *testing.T) {
	f := start(t, ".gitignore=old*", "old1=1", "new1=1", "new2=1", "cache/.gitignore=*", "cache/x=1")
	ref := f.snapshot()
	f.write(".gitignore=new*", "old1=2", "old2=2", "new1=2", "new3=2", "cache/x=2")
	f.remove("new2", "cache/.gitignore")
	before := f.state()
	f.plans(ref, "modify .gitignore", "leave cache/x: "+lostItsRule, "leave new1: "+lostItsRule, "create new2", "leave new3: "+lostItsRule)
	undo := f.restore(ref)
	f.holds(".gitignore=old*", "old1=2", "old2=2", "new1=2", "new2=1", "new3=2", "cache/x=2")
	f.restore(undo)
	equal(t, "after the undo", f.state(), before)
}

func TestAnUndoReturnsWhatTheRestoredRulesExclude(t *testing.T) {
	// The outer rules ignore themselves and stay, and the inner ones go. Together
	// they then exclude a file that neither state did.
	f := start(t, "sub/a.log=1")
	ref := f.snapshot()
	f.write(".gitignore=/.gitignore\n*.log", "sub/.gitignore=!a.log", "sub/a.log=2")
	before := f.state()
	undo := f.restore(ref)
	f.holds(".gitignore=/.gitignore\n*.log", "sub/a.log=1")
	f.restore(undo)
	equal(t, "after the undo", f.state(), before)
}

func TestWhatTheOldRulesExcludeDoesNotCountTowardsTheCap(t *testing.T) {
	f := start(t, ".gitignore=modules", "modules/big="+noise(1, 1000))
	ref, want := f.snapshot(workspace.MaxSize(100)), f.state()
	f.remove(".gitignore")
	f.roundTrip(ref, want)
}
