//go:build unix

package workspace_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client/workspace"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/gittest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

const (
	lostItsRule = "covered by an ignore rule that the snapshot does not have"
	neverSaved  = "never saved, since an ignore rule covers it"
)

// repository returns a work tree with the files committed, ignored or not, and its user's home.
func repository(t *testing.T, files ...string) (f, home *fixture) {
	t.Helper()
	f = start(t, files...)
	home = f.elsewhere(gittest.Home(t))
	f.git(t, "init", "-q")
	f.git(t, "add", "-Af")
	gittest.Commit(t, f.dir)
	return f, home
}

// stored reports whether any blob has the text.
func (f *fixture) stored(text string) (found bool) {
	f.blobs.Range(func(_, data any) bool {
		found = strings.Contains(string(data.([]byte)), text)
		return !found
	})
	return found
}

func (f *fixture) read(name string) string {
	f.t.Helper()
	data, err := os.ReadFile(f.path(name))
	must(f.t, err)
	return string(data)
}

func TestWhatGitIgnoresByAnyRouteIsNeverSavedRevertedOrRemoved(t *testing.T) {
	// Each returns the workspace.
	for name, ignore := range map[string]func(t *testing.T, f, home *fixture) *fixture{
		"info/exclude": func(_ *testing.T, f, _ *fixture) *fixture {
			f.write(".git/info/exclude=*.key")
			return f
		},
		"the default global excludes": func(_ *testing.T, f, home *fixture) *fixture {
			home.write(".config/git/ignore=*.key")
			return f
		},
		"core.excludesFile": func(_ *testing.T, f, home *fixture) *fixture {
			home.write(".gitconfig=[include]\npath = more", "more=[core]\nexcludesFile = ~/rules", "rules=*.key")
			return f
		},
		"core.ignoreCase": func(t *testing.T, f, _ *fixture) *fixture {
			f.git(t, "config", "core.ignoreCase", "true")
			f.write(".gitignore=*.KEY")
			return f
		},
		"a .gitignore above": func(_ *testing.T, f, _ *fixture) *fixture {
			f.write(".gitignore=/app/web/old.key", "app/.gitignore=web/n*.key")
			return f.elsewhere(f.path("app/web"))
		},
		"a .gitignore above a symlink's target": func(_ *testing.T, f, home *fixture) *fixture {
			f.write(".gitignore=*.key")
			home.write("link->" + f.path("app"))
			return f.elsewhere(home.path("link"))
		},
		"a .gitignore above that ignores the workspace too": func(_ *testing.T, f, _ *fixture) *fixture {
			f.write(".gitignore=/scratch/\n*.key\n*", "scratch/job/")
			return f.elsewhere(f.path("scratch/job"))
		},
		"info/exclude, in a linked work tree": func(t *testing.T, f, home *fixture) *fixture {
			f.write(".git/info/exclude=*.key")
			f.git(t, "worktree", "add", "-q", home.path("tree"))
			return f.elsewhere(home.path("tree"))
		},
		"info/exclude, with no git installed": func(t *testing.T, f, home *fixture) *fixture {
			f.write(".git/info/exclude=*.key")
			t.Setenv("PATH", home.dir)
			return f
		},
		"info/exclude, in a repository that git does not accept": func(_ *testing.T, f, _ *fixture) *fixture {
			f.write(".git/info/exclude=*.key", ".git/HEAD=spoiled")
			return f
		},
		"info/exclude, under the variables of another repository's hook": func(t *testing.T, f, home *fixture) *fixture {
			f.write(".git/info/exclude=*.key")
			home.write("index=not an index")
			t.Setenv("GIT_INDEX_FILE", home.path("index"))
			return f
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, home := repository(t, "app/web/a=1")
			w := ignore(t, f, home)
			w.write("code=1", "old.key=SECRET 1")
			ref := w.snapshot()
			w.write("code=2", "old.key=SECRET 2", "new.key=SECRET 3")
			w.restore(ref)
			equal(t, "the files", []string{w.read("code"), w.read("old.key"), w.read("new.key")}, []string{"1", "SECRET 2", "SECRET 3"})
			equal(t, "whether a key was stored", w.stored("SECRET"), false)
		})
	}
}

func TestAnExcludedWorkTreeAndANestedRepositorysExcludesAreLeft(t *testing.T) {
	f, _ := repository(t, "a=1")
	f.write("nested/b=1", ".git/info/exclude=/trees/")
	f.git(t, "init", "-q", "nested")
	f.write("nested/.git/info/exclude=/key", "nested/key=SECRET")
	ref := f.snapshot()
	f.git(t, "worktree", "add", "-q", "trees/other")
	f.write("trees/other/a=SECRET", "nested/key=SECRET 2", "nested/b=2", "key=2")
	f.plans(ref, "remove key", "modify nested/b")
	f.restore(ref)
	equal(t, "whether any was stored", f.stored("SECRET"), false)
}

func TestTrackedFilesGoBackWhateverRuleMatchesThem(t *testing.T) {
	f, _ := repository(t, ".gitignore=dist/\n*.gen", ".env.example=1", "dist/index.js=1", "dist/deep/gone.js=1", "a.gen=1")
	f.write("dist/cache=SECRET")
	ref := f.snapshot()
	f.write(".env.example=2", "dist/index.js=2", "dist/cache=SECRET 2", "dist/new=SECRET 3")
	f.remove("a.gen", "dist/deep")
	f.restore(ref)
	equal(t, "git status", f.git(t, "status", "--porcelain"), "")
	equal(t, "the ignored files", f.read("dist/cache")+f.read("dist/new"), "SECRET 2SECRET 3")

	f.git(t, "rm", "-qr", "dist")
	f.restore(ref)
	equal(t, "a file that had left the index too", f.read("dist/index.js"), "1")
	equal(t, "whether an ignored file was stored", f.stored("SECRET"), false)
}

func TestARestoreNamesWhatItLeavesInGitStatus(t *testing.T) {
	f, _ := repository(t, ".gitignore=*.log", ".stepkeepignore=token", ".env=SECRET", "gone/.env=SECRET", "same/.env=SECRET", "token=SECRET")
	poll.Until(t, "the last file's stamp is stable", func() bool { return workspace.HasStableStamp(f.path("token")) })
	ref := f.snapshot()
	f.remove("gone/.env")
	f.write(".env=SECRET 2", "token=SECRET 2", ".env.local=SECRET", "quiet.log=1", "forced.log=1", ".gitignore=*.log\njunk", "junk=1", "venv/.gitignore=*")
	f.git(t, "add", "-f", "forced.log")
	var left []string
	d := f.open(workspace.OnLeave(func(c workspace.Change) { left = append(left, c.Path+": "+c.Reason) }))
	must(t, d.Restore(t.Context(), ref, func(*pb.BlobRef) error { return nil }))
	equal(t, "what is named", left, []string{
		".env: " + neverSaved, ".env.local: " + neverSaved, "forced.log: " + neverSaved, "gone/.env: " + neverSaved,
		"junk: " + lostItsRule, "token: " + neverSaved, "venv: holds paths that are left alone",
	})
	equal(t, "whether a secret was stored", f.stored("SECRET"), false)
}

func TestAFileThatLostItsRuleToARestoreIsStillLeftAlone(t *testing.T) {
	f, _ := repository(t, "a=1")
	var record []*pb.Restore
	after := workspace.After(func(_ context.Context, number uint32) (*pb.Restore, error) {
		if len(record) == 0 {
			return nil, nil
		}
		return record[(int(number)+len(record)-1)%len(record)], nil
	})
	restore := func(ref *pb.BlobRef) {
		this := &pb.Restore{Number: uint32(len(record) + 1)}
		record = append(record, this)
		must(t, f.open(after).Restore(t.Context(), ref, func(undo *pb.BlobRef) error {
			this.Saved = []*pb.Snapshot{{Blob: undo, Directory: []byte(f.dir)}}
			return nil
		}))
	}
	first := f.snapshot(after)
	f.write(".gitignore=private*", "private=SECRET", "private.d/key=SECRET")
	restore(first)
	restore(first) // which changes nothing, and so saves no undo snapshot
	second := f.snapshot(after)
	for _, ref := range []*pb.BlobRef{second, first, first} {
		f.write("a=2")
		f.git(t, "add", "-A")
		restore(ref)
		equal(t, "the files", f.read("a")+f.read("private")+f.read("private.d/key"), "1SECRETSECRET")
	}
	equal(t, "whether they were stored", f.stored("SECRET"), false)

	f.git(t, "reset", "-q")
	f.write(".stepkeepignore=!private")
	f.snapshot(after)
	equal(t, "whether one that is asked for is stored", f.stored("SECRET"), true)
}

func TestTheCommandForAMovedHeadTakesItBack(t *testing.T) {
	for name, c := range map[string]struct{ before, after []string }{
		"a commit":       {nil, nil},
		"another branch": {nil, []string{"checkout", "-qb", "it's$(odd)"}},
		"to detached":    {nil, []string{"checkout", "-q", "--detach"}},
		"from detached":  {[]string{"checkout", "-q", "--detach"}, []string{"checkout", "-q", "main"}},
		"from no commit": {[]string{"checkout", "-q", "--orphan", "new"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			f, _ := repository(t, "app/a=1")
			if c.before != nil {
				f.git(t, c.before...)
			}
			if name == "from no commit" {
				f.git(t, "read-tree", "--empty")
			}
			w := f.elsewhere(f.path("app"))
			w.write("a=dirty")
			ref, want := w.snapshot(), f.git(t, "status", "--porcelain=2", "--branch")
			w.plans(ref)
			if c.after != nil {
				f.git(t, c.after...)
			}
			w.write("a=2", "b=2")
			gittest.Commit(t, f.dir)
			w.restore(ref)
			changes, err := w.open().Plan(t.Context(), ref)
			must(t, err)
			if len(changes) != 1 || changes[0].Path != "../.git" || !strings.HasPrefix(changes[0].Reason, "HEAD has moved from ") {
				t.Fatalf("the plan is %v", changes)
			}
			must(t, exec.Command("sh", "-c", changes[0].Command).Run())
			equal(t, "git status", f.git(t, "status", "--porcelain=2", "--branch"), want)
			w.plans(ref)
		})
	}
}

func TestGitRunsNothingFromTheRepositoryAndWritesNothingToIt(t *testing.T) {
	f, home := repository(t, "a=1\n", ".gitattributes=* filter=mine diff=mine")
	f.write("a=1\n2\n")
	ref := f.snapshot()
	f.write("a=0\n1\n")
	gittest.Commit(t, f.dir)
	program := home.path("program")
	home.write("program=#!/bin/sh\ntouch " + home.path("ran"))
	home.chmod("program", 0o755)
	for _, key := range []string{"core.fsmonitor", "core.pager", "filter.mine.clean", "filter.mine.smudge", "diff.mine.textconv"} {
		f.git(t, "config", key, program)
	}
	f.write(".git/hooks/post-index-change->"+program, "a=0\n1\n") // the index is now out of date
	own := f.elsewhere(f.path(".git"))
	before, index := own.state(), own.stat("index")

	lost, err := f.open().Lost(t.Context(), ref, workspace.Earlier{})
	must(t, err)
	equal(t, "what is lost", lost, []string{"a"})
	f.snapshot()
	f.restore(ref)
	equal(t, ".git", own.state(), before)
	equal(t, "whether the index is the same file", os.SameFile(own.stat("index"), index), true)
	if _, err := os.Stat(home.path("ran")); err == nil {
		t.Error("git ran a program that the repository names")
	}
}

func TestRandomRepositoriesAgreeWithGit(t *testing.T) {
	f, home := repository(t)
	names := []string{"a", "b.log", "c.key"}
	dirs := []string{"w", "w/d", "w/d/e", "w/e"}
	rules := []string{"a", "/a", "*.log", "!*.log", "*.key", "!c.key", "d/", "!d/", "e", "d/*", "**/e/a", "/w/d/b.log", "!a"}
	w := f.elsewhere(f.path("w"))
	list := func(args ...string) []string {
		return strings.FieldsFunc(w.git(t, args...), func(r rune) bool { return r == 0 })
	}
	for seed := range uint64(15) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(from []string) string { return from[random.IntN(len(from))] }
		someRules := func() string { return pick(rules) + "\n" + pick(rules) }
		someFile := func() string { return path.Join(pick(dirs), pick(names)) }
		f.remove("w", ".git/index")
		home.write(".config/git/ignore=" + someRules())
		f.write(".git/info/exclude="+someRules(), ".gitignore="+someRules(), pick(dirs)+"/.gitignore="+someRules())
		for i := range 10 {
			name := someFile()
			f.write(name + "=1")
			if i < 2 {
				f.git(t, "add", "-f", name)
			}
		}
		gittest.Commit(t, f.dir)
		f.write(someFile() + "=dirty")
		visible := list("ls-files", "-z", "--cached", "--others", "--exclude-standard")
		slices.Sort(visible)
		equal(t, fmt.Sprint("what is saved with seed ", seed), w.captured(t), visible)

		status := func() []string { return list("status", "-z", "--untracked-files=all", ".") }
		ref, before := w.snapshot(), status()
		f.remove(someFile())
		f.write(someFile()+"=2", someFile()+"=2", someFile()+"=2", pick(dirs)+"/.gitignore="+someRules(), ".git/info/exclude="+someRules())
		ignored := map[string]string{}
		for _, name := range list("ls-files", "-z", "--others", "--ignored", "--exclude-standard") {
			ignored[name] = w.read(name)
		}
		var left []string
		d := w.open(workspace.OnLeave(func(c workspace.Change) { left = append(left, "w/"+c.Path+"/") }))
		must(t, d.Restore(t.Context(), ref, func(*pb.BlobRef) error { return nil }))
		for name, content := range ignored {
			equal(t, fmt.Sprint("the ignored ", name, " with seed ", seed), w.read(name), content)
		}
		after := status()
		for _, line := range slices.Concat(before, after) {
			named := slices.ContainsFunc(left, func(dir string) bool { return strings.HasPrefix(line[3:]+"/", dir) })
			if !named && slices.Contains(after, line) && !slices.Contains(before, line) {
				t.Fatalf("with seed %d, git status has gained %q, and only %q are named", seed, line, left)
			}
		}
	}
}
