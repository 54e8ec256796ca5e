//go:build unix

package workspace_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client/workspace"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// settle returns a snapshot once every file is old enough for its stamp to be kept.
func (f *fixture) settle() *pb.BlobRef {
	f.t.Helper()
	written := time.Now()
	for ref := f.snapshot(); ; {
		late := time.Since(written) > 100*time.Millisecond
		var err error
		ref, err = f.open().Snapshot(f.t.Context(), ref)
		must(f.t, err)
		if late {
			return ref
		}
	}
}

func TestASnapshotUploadsOnlyWhatIsNew(t *testing.T) {
	big := noise(1, 3*mib+5)
	f := start(t, "big="+big, "moved="+noise(2, 9000))
	for i := range 200 {
		f.write(fmt.Sprintf("src/%d=%s", i, noise(byte(i), 8000+i)))
	}
	base := f.settle()
	if parts := f.data(base).GetParts(); len(parts) != 5 {
		t.Fatalf("4.6 MiB went into %d parts", len(parts))
	}

	puts := f.puts.Load()
	again, err := f.open().Snapshot(t.Context(), base)
	must(t, err)
	equal(t, "an unchanged snapshot", again.GetSha256(), base.GetSha256())
	equal(t, "its uploads", f.puts.Load(), puts)

	f.write("src/7=new", "big="+big+"more")
	must(t, os.Rename(f.path("moved"), f.path("src/moved")))
	uploaded := f.putBytes.Load()
	next, err := f.open().Snapshot(t.Context(), base)
	must(t, err)
	equal(t, "the content uploaded", f.putBytes.Load()-uploaded-int64(next.GetSize()), int64(len("new")+5+len("more")))

	// The parts are all that it needs.
	fork := start(t)
	for _, ref := range append(f.data(next).GetParts(), next) {
		data, err := f.Get(t.Context(), ref)
		must(t, err)
		_, err = fork.Put(t.Context(), data)
		must(t, err)
	}
	fork.restore(next)
	equal(t, "the copy", fork.state(), f.state())
}

func TestTheManifestKeepsTheBytesOfUnchangedFiles(t *testing.T) {
	f := start(t)
	for i := range 100 {
		f.write(fmt.Sprintf("%03d=%d", i, i))
	}
	base := f.settle()
	f.write("050=" + noise(1, 300))
	next, err := f.open().Snapshot(t.Context(), base)
	must(t, err)
	a, b := f.data(base).GetData(), f.data(next).GetData()
	for len(a) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	if len(a) > 100 {
		t.Fatalf("one file changed %d bytes of the manifest", len(a))
	}
}

func TestAnEditThatKeepsSizeAndMtimeIsSeen(t *testing.T) {
	f := start(t, "a=0")
	mtime, ref := f.stat("a").ModTime(), f.settle()
	other := f.elsewhere(t.TempDir())
	for i := 1; i < 10; i++ { // the later ones fall within one tick of the clock
		content := fmt.Sprint("a=", i)
		f.write(content)
		must(t, os.Chtimes(f.path("a"), mtime, mtime))
		var err error
		ref, err = f.open().Snapshot(t.Context(), ref)
		must(t, err)
		other.restore(ref)
		other.holds(content)
	}
}

func TestTheBaseIsOnlyACache(t *testing.T) {
	f := start(t, "a=here", "b=same")
	other := f.elsewhere(t.TempDir())
	other.write("a=else", "b=same", "c=only there")
	foreign := other.settle()
	damaged := f.elsewhere(t.TempDir()).snapshot()
	f.damage(damaged)
	notOurs, err := f.Put(t.Context(), nil)
	must(t, err)
	for _, base := range []*pb.BlobRef{foreign, damaged, notOurs, {Sha256: []byte("absent")}} {
		ref, err := f.open().Snapshot(t.Context(), base)
		must(t, err)
		other.restore(ref)
		other.holds("a=here", "b=same")
	}
}

func TestATreeOverTheCapIsRefusedBeforeAnyUpload(t *testing.T) {
	f := start(t, "a=12345", "sub/b=12345", ".env=is not counted")
	_, err := f.open(workspace.MaxSize(9)).Snapshot(t.Context(), nil)
	wantError(t, err, "over the cap of 9 bytes")
	equal(t, "the uploads", f.puts.Load(), 0)

	ref := f.snapshot(workspace.MaxSize(10))
	f.write("c=1")
	f.refuses(ref, "over the cap of 10 bytes")

	_, err = f.open(workspace.MaxFileSize(0)).Snapshot(t.Context(), nil)
	wantError(t, err, "must be positive")
}

func TestAFileThatChangesDuringASnapshotIsReadAgain(t *testing.T) {
	// Those after the first few parts are read once an upload has ended.
	f := start(t, "a="+noise(1, 5*mib), "y=old", "z=gone")
	f.onPut = sync.OnceValue(func() error {
		return errors.Join(os.WriteFile(f.path("y"), []byte("longer"), 0o644), os.Remove(f.path("z")))
	})
	other := f.elsewhere(t.TempDir())
	other.restore(f.snapshot())
	equal(t, "the copy", other.state(), f.state())
}

func TestAFileThatKeepsChangingIsAGapAndCannotBeRestored(t *testing.T) {
	f := start(t, "log=")
	earlier := f.snapshot()
	f.write("log=" + noise(1, 5*mib))
	log, err := os.OpenFile(f.path("log"), os.O_APPEND|os.O_WRONLY, 0)
	must(t, err)
	defer log.Close()
	f.onPut = func() error {
		_, err := log.WriteString("line\n")
		return err
	}
	f.plans(f.snapshot(), "leave log: not in the snapshot: it was changing while it was read")
	undo, err := f.try(earlier, nil)
	wantError(t, err, `"log": something else changed it`)
	equal(t, "whether saved was called", undo != nil, false)
}

func TestASnapshotFailsWithItsCause(t *testing.T) {
	f := start(t, "a=1")
	for dir, text := range map[string]string{f.path("absent"): "no such file", f.path("a"): "not a directory", "": "no directory was given"} {
		_, err := f.elsewhere(dir).open().Snapshot(t.Context(), nil)
		wantError(t, err, text)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := f.open().Snapshot(ctx, nil)
	equal(t, "whether it was cancelled", errors.Is(err, context.Canceled), true)
	f.onPut = func() error { return errBoom }
	_, err = f.open().Snapshot(t.Context(), nil)
	equal(t, "whether the store's error is wrapped", errors.Is(err, errBoom), true)
}

func TestMissingMeansAbsentOrEmptied(t *testing.T) {
	f := start(t)
	empty := f.snapshot()
	f.write("a=1")
	full := f.snapshot()
	absent, bare := filepath.Join(t.TempDir(), "absent"), t.TempDir()
	for _, c := range []struct {
		dir      string
		snapshot *pb.BlobRef
		want     bool
	}{{f.dir, full, false}, {f.dir, empty, false}, {bare, full, true}, {bare, empty, false}, {absent, full, true}, {absent, empty, true}} {
		got, err := f.elsewhere(c.dir).open().Missing(t.Context(), c.snapshot)
		must(t, err)
		equal(t, c.dir, got, c.want)
	}
}
