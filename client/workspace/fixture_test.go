//go:build unix

package workspace_test

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/client/workspace"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const mib = 1 << 20

var errBoom = errors.New("boom")

// tb is what testing.T and rapid.T share.
type tb interface {
	Helper()
	Fatalf(string, ...any)
	Context() context.Context
}

func must(t tb, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func equal[T any](t tb, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t tb, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

// A memory is a Store that checks nothing, so that tests can damage it.
type memory struct {
	blobs      sync.Map
	puts, gets atomic.Int64
	putBytes   atomic.Int64
	onPut      func() error
}

func (m *memory) Put(_ context.Context, data []byte) (*pb.BlobRef, error) {
	if m.onPut != nil {
		if err := m.onPut(); err != nil {
			return nil, err
		}
	}
	sum := sha256.Sum256(data)
	m.blobs.Store(string(sum[:]), slices.Clone(data))
	m.puts.Add(1)
	m.putBytes.Add(int64(len(data)))
	return &pb.BlobRef{Sha256: sum[:], Size: uint64(len(data))}, nil
}

func (m *memory) Get(_ context.Context, ref *pb.BlobRef) ([]byte, error) {
	m.gets.Add(1)
	data, ok := m.blobs.Load(string(ref.GetSha256()))
	if !ok {
		return nil, errors.New("no such blob")
	}
	return slices.Clone(data.([]byte)), nil
}

func (m *memory) damage(ref *pb.BlobRef) {
	data, _ := m.blobs.Load(string(ref.GetSha256()))
	for i := range data.([]byte) {
		data.([]byte)[i] ^= 1
	}
}

// A fixture is a workspace. Each operation uses a new Dir, as another process would.
type fixture struct {
	t     tb
	dir   string
	store workspace.Store
	*memory
}

func start(t *testing.T, files ...string) *fixture {
	t.Helper()
	f := at(t, t.TempDir())
	t.Cleanup(f.unlockAll)
	f.write(files...)
	return f
}

func at(t tb, dir string) *fixture {
	m := &memory{}
	return &fixture{t, dir, m, m}
}

// elsewhere returns a fixture with the same store and another directory.
func (f *fixture) elsewhere(dir string) *fixture { return &fixture{f.t, dir, f.store, f.memory} }

func (f *fixture) unlockAll() {
	_ = filepath.WalkDir(f.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
}

func (f *fixture) path(name string) string { return filepath.Join(f.dir, name) }

func (f *fixture) open(opts ...workspace.Option) *workspace.Dir {
	return workspace.Open(f.store, f.dir, opts...)
}

// write makes each of "path=content", "path->target" and "directory/".
func (f *fixture) write(files ...string) {
	f.t.Helper()
	for _, file := range files {
		name, content, isFile := strings.Cut(file, "=")
		name, target, isLink := strings.Cut(name, "->")
		must(f.t, os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
		switch {
		case isFile:
			must(f.t, os.WriteFile(f.path(name), []byte(content), 0o644))
		case isLink:
			must(f.t, os.Symlink(target, f.path(name)))
		default:
			must(f.t, os.MkdirAll(f.path(name), 0o755))
		}
	}
}

func (f *fixture) remove(names ...string) {
	f.t.Helper()
	for _, name := range names {
		must(f.t, os.RemoveAll(f.path(name)))
	}
}

func (f *fixture) chmod(name string, mode fs.FileMode) {
	f.t.Helper()
	must(f.t, os.Chmod(f.path(name), mode))
}

func (f *fixture) stat(name string) fs.FileInfo {
	f.t.Helper()
	info, err := os.Lstat(f.path(name))
	must(f.t, err)
	return info
}

// state returns the mode and content of every path.
func (f *fixture) state() map[string]string {
	f.t.Helper()
	state := map[string]string{}
	must(f.t, filepath.WalkDir(f.dir+"/", func(path string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(f.dir, path)
		if err != nil || name == "." {
			return err
		}
		var content []byte
		if entry.Type().IsRegular() {
			content, err = os.ReadFile(path)
		} else if entry.Type() == fs.ModeSymlink {
			var link string
			link, err = os.Readlink(path)
			content = []byte(link)
		}
		if len(content) > 64 {
			sum := sha256.Sum256(content)
			content = hex.AppendEncode(nil, sum[:])
		}
		state[name] = fmt.Sprintf("%v %s", f.stat(name).Mode(), content)
		return err
	}))
	return state
}

// holds checks every file and symlink, written as for write.
func (f *fixture) holds(want ...string) {
	f.t.Helper()
	var got []string
	for name, state := range f.state() {
		mode, content, _ := strings.Cut(state, " ")
		switch mode[0] {
		case '-':
			got = append(got, name+"="+content)
		case 'L':
			got = append(got, name+"->"+content)
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	equal(f.t, "the files", got, want)
}

func (f *fixture) snapshot(opts ...workspace.Option) *pb.BlobRef {
	f.t.Helper()
	ref, err := f.open(opts...).Snapshot(f.t.Context(), nil)
	must(f.t, err)
	return ref
}

func (f *fixture) data(snapshot *pb.BlobRef) *pb.SnapshotData {
	f.t.Helper()
	blob, err := f.store.Get(f.t.Context(), snapshot)
	must(f.t, err)
	data := &pb.SnapshotData{}
	must(f.t, proto.Unmarshal(blob, data))
	return data
}

// try restores with a fault, which may be nil.
func (f *fixture) try(target *pb.BlobRef, fault func(op, path string) error) (undo *pb.BlobRef, err error) {
	d := f.open()
	d.SetFault(fault)
	err = d.Restore(f.t.Context(), target, func(ref *pb.BlobRef) error {
		undo = ref
		return nil
	})
	return undo, err
}

func (f *fixture) restore(target *pb.BlobRef) (undo *pb.BlobRef) {
	f.t.Helper()
	undo, err := f.try(target, nil)
	must(f.t, err)
	return undo
}

// roundTrip checks that a restore gives want, and that its undo gives the present state.
func (f *fixture) roundTrip(target *pb.BlobRef, want map[string]string) {
	f.t.Helper()
	before := f.state()
	undo := f.restore(target)
	equal(f.t, "after the restore", f.state(), want)
	f.restore(undo)
	equal(f.t, "after the undo", f.state(), before)
}

// refuses checks that a restore fails before it saves or changes anything.
func (f *fixture) refuses(target *pb.BlobRef, text string) {
	f.t.Helper()
	before := f.state()
	undo, err := f.try(target, nil)
	wantError(f.t, err, text)
	equal(f.t, "whether saved was called", undo != nil, false)
	equal(f.t, "the directory", f.state(), before)
}

func (f *fixture) plans(target *pb.BlobRef, want ...string) {
	f.t.Helper()
	changes, err := f.open().Plan(f.t.Context(), target)
	must(f.t, err)
	var got []string
	for _, c := range changes {
		got = append(got, strings.TrimSuffix(fmt.Sprintf("%v %s: %s", c.Kind, c.Path, c.Reason), ": "))
	}
	equal(f.t, "the plan", got, want)
}

// cutOff lets n writes through and then none, not even a cleanup, as a kill would.
func cutOff(n int) func(op, path string) error {
	var done atomic.Int64
	return func(string, string) error {
		if done.Add(1) > int64(n) {
			return errBoom
		}
		return nil
	}
}

func noise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}
