//go:build unix

package workspace_test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepkeep/stepkeep/client/workspace"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestARestoreCutOffAtAnyWriteIsFinishedOrUndone(t *testing.T) {
	for n, done := 0, false; !done; n++ {
		for _, finish := range []bool{true, false} {
			f := start(t, ".gitignore=old", "a=1", "swap/b=1", "link->a", "new/c=1")
			ref := f.snapshot()
			f.remove("swap", "link", "new")
			f.write(".gitignore=new\nprivate", "a=2", "swap=2", "link/d=2", "old=2", "private=2", "kept/.env=2", "kept/e=2")
			f.chmod("kept", 0o555)
			before := f.state()

			undo, err := f.try(ref, cutOff(n))
			done = err == nil
			if done {
				break
			}
			wantError(t, err, "boom")
			if complete := n > 0 && !hasMarker(f.state()); finish && !complete {
				f.restore(ref)
				f.holds(".gitignore=old", "a=1", "swap/b=1", "link->a", "new/c=1", "old=2", "private=2", "kept/.env=2")
				equal(t, "the mode of a directory that stays", f.stat("kept").Mode().Perm(), 0o555)
			}
			f.restore(undo)
			equal(t, fmt.Sprint("the undo after ", n, " writes"), f.state(), before)
		}
	}
}

func TestARepeatOfACompleteRestoreSavesWhatTheRulesNoLongerExclude(t *testing.T) {
	f := start(t, "a=1")
	ref, want := f.snapshot(), f.state()
	f.write(".gitignore=private", "private=2")
	f.restore(ref)
	f.holds("a=1", "private=2")
	f.roundTrip(ref, want)
}

func TestARepeatThatKnowsOfTheFirstTryLeavesWhatThatLeft(t *testing.T) {
	f := start(t, "a=1")
	ref := f.snapshot()
	f.write(".gitignore=private*", "private=2", "sub/private.key=2")
	undo := f.restore(ref)
	repeat := func(dir string) {
		record := &pb.Restore{Saved: []*pb.Snapshot{{Blob: undo, Directory: []byte(dir)}}}
		must(t, f.open(workspace.Continuing(record)).Restore(t.Context(), ref, func(*pb.BlobRef) error { return nil }))
	}
	f.write("a=3", "late=3")
	repeat(f.dir)
	f.holds("a=1", "private=2", "sub/private.key=2")
	repeat(t.TempDir()) // a try on another directory says nothing of this one
	f.holds("a=1")
}

func TestATryThatNeverBeganDoesNotOverruleThePresentRules(t *testing.T) {
	f := start(t, "a=1")
	ref := f.snapshot()
	f.write("private=2")
	record := &pb.Restore{}
	wantError(t, f.open().Restore(t.Context(), ref, func(undo *pb.BlobRef) error {
		record.Saved = []*pb.Snapshot{{Blob: undo, Directory: []byte(f.dir)}}
		return errors.New("the reply was lost")
	}), "lost")
	f.write(".gitignore=private")
	must(t, f.open(workspace.Continuing(record)).Restore(t.Context(), ref, func(*pb.BlobRef) error { return nil }))
	f.holds("a=1", "private=2")
}

func TestWhatACutOffRestoreLeavesIsNeverCaptured(t *testing.T) {
	f := start(t, "sub/a=1", ".stepkeep-restore-notes=mine")
	ref := f.snapshot()
	f.write("sub/a=2")
	_, err := f.try(ref, cutOff(4))
	wantError(t, err, "boom")
	equal(t, "the count of paths, with a marker and a temporary", len(f.state()), 5)
	equal(t, "what is saved", f.captured(t), []string{".stepkeep-restore-notes", "sub/a"})
}

// An edit is one random change to a directory, or to each of two.
type edit struct {
	Path, Kind, Content string
	Mode                fs.FileMode
}

func edits(withRules bool) *rapid.Generator[[]edit] {
	names := []string{"a", "b", "c.log", "文", "x\ny"}
	kinds := []string{"file", "file", "file", "directory", "symlink", "remove", "chmod"}
	if withRules {
		names, kinds = append(names, ".env", ".git"), append(kinds, ".gitignore", ".gitignore", ".stepkeepignore")
	}
	rules := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "/b", "a/", "*.log", "!*.log", "!a", "*", ".gitignore", "!.env"}), 0, 3)
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) edit {
		e := edit{
			Path:    strings.Join(rapid.SliceOfN(rapid.SampledFrom(names), 1, 3).Draw(t, "path"), "/"),
			Kind:    rapid.SampledFrom(kinds).Draw(t, "kind"),
			Content: rapid.SampledFrom([]string{"a", "b", "..", "\r\n", ""}).Draw(t, "content"),
			Mode:    rapid.SampledFrom([]fs.FileMode{0o755, 0o700, 0o555}).Draw(t, "mode"),
		}
		if e.Kind[0] == '.' {
			e.Path, e.Kind = filepath.Join(filepath.Dir(e.Path), e.Kind), "file"
			e.Content = strings.Join(rules.Draw(t, "rules"), "\n")
		}
		return e
	}), 3, 14)
}

// edit replaces whatever is in an edit's way, and changes modes last.
func (f *fixture) edit(edits []edit) {
	f.unlockAll()
	for _, e := range edits {
		parts := strings.Split(e.Path, "/")
		for i := range parts[1:] {
			parent := filepath.Join(parts[:i+1]...)
			if info, err := os.Lstat(f.path(parent)); err == nil && !info.IsDir() {
				f.remove(parent)
			}
		}
		if e.Kind != "chmod" {
			f.remove(e.Path)
		}
		switch e.Kind {
		case "file":
			f.write(e.Path + "=" + e.Content)
		case "directory":
			f.write(e.Path + "/")
		case "symlink":
			f.write(e.Path + "->./" + e.Content)
		}
	}
	state := f.state()
	for _, e := range edits {
		for _, path := range []string{e.Path, filepath.Dir(e.Path)} {
			if s := state[path]; e.Kind == "chmod" && s != "" && s[0] != 'L' {
				f.chmod(path, e.Mode)
			}
		}
	}
}

var inTheWay = regexp.MustCompile(`("[^"]+") is in the snapshot, but is now a directory`)

// A restore with kills must match one without, on a twin of the directory.
func TestRandomTreesRoundTripThroughKills(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			must(t, flag.Set(name, value))
		}
	}
	scratch := start(t)
	rapid.Check(t, func(t *rapid.T) {
		scratch.unlockAll()
		f := at(t, scratch.path("killed"))
		twin := f.elsewhere(scratch.path("twin"))
		withRules := rapid.Bool().Draw(t, "withRules")
		first, second := edits(withRules).Draw(t, "first"), edits(withRules).Draw(t, "second")
		for _, w := range []*fixture{f, twin} {
			w.remove(".")
			w.write("./")
			w.edit(first)
		}
		target, original := f.snapshot(), f.state()
		f.edit(second)
		twin.edit(second)
		for moved := map[string]bool{}; ; {
			_, err := twin.try(target, nil)
			blocked := inTheWay.FindStringSubmatch(fmt.Sprint(err))
			if blocked == nil || !withRules || moved[blocked[1]] {
				must(t, err)
				break
			}
			moved[blocked[1]] = true
			path, err := strconv.Unquote(blocked[1])
			must(t, err)
			equal(t, "the twin after a refusal", twin.state(), f.state())
			for _, w := range []*fixture{f, twin} {
				w.unlockAll()
				w.remove(path)
			}
		}
		edited := f.state()
		if !withRules {
			equal(t, "the restore", twin.state(), original)
		}

		restore := func(target *pb.BlobRef) (undo *pb.BlobRef) {
			for _, n := range append(rapid.SliceOfN(rapid.IntRange(0, 40), 0, 3).Draw(t, "kills"), 1<<30) {
				saved, err := f.try(target, cutOff(n))
				if undo == nil {
					undo = saved
				}
				if !errors.Is(err, errBoom) {
					must(t, err)
					break
				}
				if !hasMarker(f.state()) && n > 1 { // only the last sync was left
					break
				}
			}
			return undo
		}
		undo := restore(target)
		equal(t, "the restore with kills", f.state(), twin.state())
		if undo != nil {
			restore(undo)
		}
		equal(t, "the undo", f.state(), edited)
	})
}

func hasMarker(state map[string]string) bool {
	for name := range state {
		if strings.HasPrefix(name, ".stepkeep-restore-") {
			return true
		}
	}
	return false
}
