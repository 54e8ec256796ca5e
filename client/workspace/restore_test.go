//go:build unix

package workspace_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stepkeep/stepkeep/client/workspace"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestModesNamesAndContentComeBackExactlyWithoutGit(t *testing.T) {
	t.Setenv("PATH", "")
	f := start(t, "secret=s", "run.sh=#!/bin/sh\n", "文書/報告.txt=一\r\n二\r\n", "new\nline=x", `back\slash=y`, "-=z",
		"empty/", "nothing=", "dangling->nowhere", "big="+noise(1, 2*mib+1), "exact="+noise(2, mib))
	if os.WriteFile(f.path("not UTF-8 \xff"), nil, 0o644) != nil {
		t.Log("this file system takes only UTF-8 names")
	}
	f.chmod("secret", 0o600)
	f.chmod("run.sh", 0o755)
	f.chmod("empty", 0o710)
	other := f.elsewhere(filepath.Join(t.TempDir(), "not", "there"))
	if other.restore(f.snapshot()) == nil {
		t.Fatal("saved was not called")
	}
	equal(t, "the copy", other.state(), f.state())
}

func TestUntouchedFilesKeepInodeAndMtime(t *testing.T) {
	f := start(t, "a=1", "b=2", "sub/c=3", "link->a")
	ref := f.snapshot()
	f.write("a=changed", "b=2")
	before := map[string]os.FileInfo{"b": f.stat("b"), "sub": f.stat("sub"), "sub/c": f.stat("sub/c"), "link": f.stat("link")}
	f.restore(ref)
	f.holds("a=1", "b=2", "sub/c=3", "link->a")
	for name, was := range before {
		if now := f.stat(name); !os.SameFile(was, now) || !was.ModTime().Equal(now.ModTime()) {
			t.Errorf("%s was touched", name)
		}
	}
}

func TestThePlanNamesSomeoneElsesEditsAndUndoReturnsThem(t *testing.T) {
	f := start(t, "edited=1", "deleted=2", "mode=3", "same=4")
	ref, want := f.snapshot(), f.state()
	f.write("edited=theirs", "their/notes=\x00\r\n")
	f.remove("deleted")
	f.chmod("mode", 0o600)
	before, puts := f.state(), f.puts.Load()
	f.plans(ref, "create deleted", "modify edited", "modify mode", "remove their", "remove their/notes")
	equal(t, "the directory after Plan", f.state(), before)
	equal(t, "the uploads after Plan", f.puts.Load(), puts)
	f.roundTrip(ref, want)

	absent := f.elsewhere(f.path("absent"))
	absent.plans(ref, "create deleted", "create edited", "create mode", "create same")
	equal(t, "the directory after Plan", f.state(), before)
}

func TestARestoreThatChangesNothingSavesNothing(t *testing.T) {
	f := start(t, "a=1")
	ref, puts := f.snapshot(), f.puts.Load()
	undo, err := f.try(ref, cutOff(0))
	must(t, err)
	equal(t, "whether saved was called", undo != nil, false)
	equal(t, "the uploads", f.puts.Load(), puts)
}

func TestARestoreMovesOnlyWhatItNeeds(t *testing.T) {
	f := start(t, "a="+noise(1, mib), "b="+noise(2, mib), "c=3")
	d := f.open()
	ref, err := d.Snapshot(t.Context(), nil)
	must(t, err)
	f.write("c=changed")
	puts := f.puts.Load()
	must(t, d.Restore(t.Context(), ref, func(*pb.BlobRef) error { return nil }))
	equal(t, "the downloads", f.gets.Load(), 1+2) // and the undo, read back
	equal(t, "the uploads", f.puts.Load()-puts, 2)
}

func TestNothingChangesUntilTheUndoIsRecorded(t *testing.T) {
	f := start(t, "a=1")
	ref := f.snapshot()
	f.write("a=2")
	err := f.open().Restore(t.Context(), ref, func(*pb.BlobRef) error { return errBoom })
	equal(t, "whether the error is wrapped", errors.Is(err, errBoom), true)
	f.holds("a=2")
	f.onPut = func() error { return errBoom }
	f.refuses(ref, "boom")
}

func TestAFileOverTheCapIsLeftAlone(t *testing.T) {
	f := start(t, "grows=1", "shrinks=123456", "at=12345")
	ref := f.snapshot(workspace.MaxFileSize(5))
	f.write("ordinary=1", "new/big=123456", "grows=123456", "shrinks=1", "at=54321")
	f.plans(ref, "modify at", "leave grows: over the size cap", "leave new: holds paths that are left alone", "leave new/big: over the size cap",
		"remove ordinary", "leave shrinks: not in the snapshot: it was over the size cap")
	f.refuses(ref, `"grows" is in the snapshot, but is now over the size cap`)
	f.remove("grows")
	undo := f.restore(ref)
	f.holds("new/big=123456", "grows=1", "shrinks=1", "at=12345")
	f.restore(undo)
	f.holds("ordinary=1", "new/big=123456", "shrinks=1", "at=54321")
}

func TestARestoreOfATreeThatOutgrewItsCapSaysWhatHelps(t *testing.T) {
	f := start(t, "a=1")
	ref := f.snapshot(workspace.MaxSize(5))
	f.write("b=123456")
	f.refuses(ref, "or move it away")
}

func TestFilesDirectoriesAndSymlinksSwap(t *testing.T) {
	forms := []string{"x=file", "x/y/z=nested", "x/", "x->other", "x->other/f", "other/"}
	for _, from := range forms {
		for _, to := range forms {
			if from != to {
				f := start(t, "other/f=kept", from)
				ref, want := f.snapshot(), f.state()
				f.remove("x")
				f.write(to)
				f.roundTrip(ref, want)
			}
		}
	}
}

func TestADirectoryWithUnsavedPathsIsNotReplaced(t *testing.T) {
	f := start(t, "x=file")
	ref := f.snapshot()
	f.remove("x")
	f.write("x/.env=secret", "x/saved=1")
	f.plans(ref, "leave x: holds paths that are left alone", "remove x/saved")
	f.refuses(ref, `"x" is in the snapshot, but is now a directory`)
}

func TestTheRootMayBeASymlink(t *testing.T) {
	f := start(t, "real/a=1", "link->real")
	linked := f.elsewhere(f.path("link"))
	ref := linked.snapshot()
	f.write("real/a=2")
	linked.restore(ref)
	f.holds("real/a=1", "link->real")
}

func TestASymlinkSwappedInForADirectoryIsNotFollowed(t *testing.T) {
	for _, target := range []string{"../outside", ".git"} {
		for _, edit := range [][]string{{"w/sub/a=2"}, {"w/sub/b=2"}, nil} {
			f := start(t, "w/sub/a=1", "outside/", "w/.git/")
			w := f.elsewhere(f.path("w"))
			ref := w.snapshot()
			f.write(edit...)
			if edit == nil {
				f.remove("w/sub/a")
			}
			// The link's target is the very directory that was saved.
			var before map[string]string
			moved := f.elsewhere(filepath.Join(w.dir, target, "moved"))
			err := w.open().Restore(t.Context(), ref, func(*pb.BlobRef) error {
				must(t, os.Rename(w.path("sub"), moved.dir))
				w.write("sub->" + target + "/moved")
				before = moved.state()
				return nil
			})
			wantError(t, err, "changed it meanwhile")
			equal(t, "the link's target", moved.state(), before)
			w.restore(ref)
			equal(t, "the link's target", moved.state(), before)
			w.plans(ref)
		}
	}
}

func TestAnEditDuringARestoreIsNotLost(t *testing.T) {
	for _, c := range []struct{ op, path, edit string }{
		{"rename", "changed", "changed=3"},
		{"rename", "deleted", "deleted=3"},
		{"remove", "added", "added=3"},
		{"remove", "dir", "dir/late=3"},
	} {
		f := start(t, "changed=1", "deleted=1")
		ref, want := f.snapshot(), f.state()
		f.write("changed=2", "added=2", "dir/")
		f.remove("deleted")
		_, err := f.try(ref, func(op, path string) error {
			if op == c.op && path == c.path {
				name, content, _ := strings.Cut(c.edit, "=")
				return os.WriteFile(f.path(name), []byte(content), 0o644)
			}
			return nil
		})
		wantError(t, err, fmt.Sprintf("%q", c.path))
		undo := f.restore(ref)
		equal(t, "after a second try", f.state(), want)
		f.restore(undo)
		name, _, _ := strings.Cut(c.edit, "=")
		got, err := os.ReadFile(f.path(name))
		must(t, err)
		equal(t, name, string(got), "3")
	}
}

func TestAFIFOIsLeftAlone(t *testing.T) {
	f := start(t, "becomes=1")
	must(t, syscall.Mkfifo(f.path("was"), 0o600))
	ref := f.snapshot()
	f.remove("becomes")
	must(t, syscall.Mkfifo(f.path("becomes"), 0o600))
	f.write("added=1")
	f.plans(ref, "remove added", "leave becomes: a socket, FIFO or device", "leave was: not in the snapshot: it was a socket, FIFO or device")
	f.refuses(ref, `"becomes" is in the snapshot, but is now a socket, FIFO or device`)
	f.remove("becomes")
	f.restore(ref)
	equal(t, "the FIFO", f.state()["was"], "prw------- ")
	equal(t, "whether the file is back", f.stat("becomes").Mode().IsRegular(), true)
}

func TestASocketIsLeftAlone(t *testing.T) {
	f := start(t)
	ref := f.snapshot()
	t.Chdir(f.dir) // a socket's path must be short
	listener, err := net.Listen("unix", "socket")
	must(t, err)
	defer listener.Close()
	f.write("added=1")
	f.plans(ref, "remove added", "leave socket: a socket, FIFO or device")
	f.restore(ref)
	equal(t, "its type", f.stat("socket").Mode().Type(), os.ModeSocket)
}

func TestADirectoryNestedTooDeepIsLeftAlone(t *testing.T) {
	deep := strings.Repeat("d/", 200)
	f := start(t, deep+"saved=1", deep+"d/unsaved=1")
	ref := f.snapshot()
	f.write(deep+"saved=2", deep+"d/unsaved=2")
	f.restore(ref)
	f.holds(deep+"saved=1", deep+"d/unsaved=2")
}

func TestHardLinksAreNotWrittenThrough(t *testing.T) {
	f := start(t, "w/content=1", "w/mode=1", "content=2", "mode=1")
	w := f.elsewhere(f.path("w"))
	ref, want := w.snapshot(), w.state()
	f.chmod("mode", 0o600)
	for _, name := range []string{"content", "mode"} {
		w.remove(name)
		must(t, os.Link(f.path(name), w.path(name)))
		must(t, os.Link(f.path(name), w.path(name+"2")))
	}
	before := f.state()
	w.restore(ref)
	equal(t, "the workspace", w.state(), want)
	for _, name := range []string{"content", "mode"} {
		equal(t, name, f.state()[name], before[name])
	}
}

func TestADamagedPartOrManifestIsAnErrorBeforeAnyChange(t *testing.T) {
	for blob := range 4 {
		f := start(t, "a="+noise(1, 2*mib), "z=1")
		ref := f.snapshot()
		f.write("a=1", "z=2", "added=3")
		f.damage(append(f.data(ref).GetParts(), ref)[blob])
		f.refuses(ref, "damaged")
	}
	f := start(t, "a=1")
	f.refuses(&pb.BlobRef{Sha256: make([]byte, 32)}, "no such blob")
	f.refuses(nil, "no snapshot was given")
}

func TestAnUndoDoesNotRestOnAnOlderPart(t *testing.T) {
	f := start(t, "a=1")
	d := f.open()
	first, err := d.Snapshot(t.Context(), nil)
	must(t, err)
	f.write("a=2", "b=3")
	second, err := d.Snapshot(t.Context(), f.settle())
	must(t, err)
	f.damage(f.data(second).GetParts()[0])
	var undo *pb.BlobRef
	must(t, d.Restore(t.Context(), first, func(ref *pb.BlobRef) error {
		undo = ref
		return nil
	}))
	f.restore(undo)
	f.holds("a=2", "b=3")
}

// A sharing store, like the sidecar, keeps what it has in place of a second copy.
type sharing struct{ *memory }

func (s sharing) Put(ctx context.Context, data []byte) (*pb.BlobRef, error) {
	sum := sha256.Sum256(data)
	if _, ok := s.blobs.Load(string(sum[:])); ok {
		return &pb.BlobRef{Sha256: sum[:], Size: uint64(len(data))}, nil
	}
	return s.memory.Put(ctx, data)
}

func TestAnUndoThatInheritsDamageStopsTheRestore(t *testing.T) {
	f := start(t, "a=1")
	f.store = sharing{f.memory}
	first := f.snapshot()
	f.write("a=2")
	f.damage(f.data(f.snapshot()).GetParts()[0])
	f.refuses(first, "cannot be read back")
	f.remove("a")
	f.restore(first)
	f.holds("a=1")
}

func TestFilesAreSyncedBeforeTheirRenameAndDirectoriesAfter(t *testing.T) {
	f := start(t, "sub/a=1")
	ref := f.snapshot()
	f.write("sub/a=2")
	var (
		mu  sync.Mutex
		ops []string
	)
	record := func(op, path string) error {
		mu.Lock()
		defer mu.Unlock()
		if strings.HasPrefix(path, ".stepkeep-restore-") {
			path = "marker"
		}
		ops = append(ops, op+" "+path)
		return nil
	}
	_, err := f.try(ref, record)
	must(t, err)
	want := []string{"mark marker", "sync ", "write sub/a", "fill sub/a", "sync sub/a", "rename sub/a", "sync sub", "sync ", "remove marker", "sync "}
	equal(t, "the writes", ops, want)

	// A second try has nothing to change, but the rename is not durable yet.
	f.write("sub/a=2")
	last := slices.Index(want, "sync sub")
	_, err = f.try(ref, cutOff(last))
	wantError(t, err, "boom")
	ops = nil
	_, err = f.try(ref, record)
	must(t, err)
	equal(t, "the writes of a second try", ops, want[last:])
}

func TestAFullDiskLeavesTheOldFileWhole(t *testing.T) {
	f := start(t, "a=1")
	ref := f.snapshot()
	f.write("a=2")
	_, err := f.try(ref, func(op, _ string) error {
		if op == "fill" {
			return syscall.ENOSPC
		}
		return nil
	})
	wantError(t, err, `write "a": no space left`)
	state := f.state()
	equal(t, "the file", state["a"][11:], "2")
	equal(t, "the count of it and the marker", len(state), 2)
}
