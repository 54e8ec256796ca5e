//go:build unix

package workspace_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
	"github.com/stepkeep/stepkeep/sidecar"
)

// A remote is a Store in a real sidecar.
type remote struct{ agent pb.AgentServiceClient }

func (r remote) Put(ctx context.Context, data []byte) (*pb.BlobRef, error) {
	v, err := blob.Write(ctx, r.agent, "w", data, false)
	return v.GetBlob(), err
}

func (r remote) Get(ctx context.Context, ref *pb.BlobRef) ([]byte, error) {
	return blob.Read(ctx, r.agent, "w", ref)
}

func serve(t testing.TB, dataDir string) (addr string) {
	t.Helper()
	s, err := sidecar.Start(sidecar.Config{DataDir: dataDir, Listen: "127.0.0.1:0", MinFree: 1, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s.Addr()
}

func dial(t testing.TB, addr string) remote {
	t.Helper()
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return remote{pb.NewAgentServiceClient(conn)}
}

func TestADataDirectoryIsNeverCapturedOrTouched(t *testing.T) {
	f := start(t, "a=1", "state/notes=1")
	earlier := f.snapshot()
	serve(t, f.path("state"))
	f.write("a=2", "state/notes=2")
	f.plans(earlier, "modify a", "leave state: a data directory")

	f.store = dial(t, serve(t, f.path("any/name")))
	equal(t, "what is saved", f.captured(t), []string{"a"})
	ref := f.snapshot()
	f.write("a=3")
	f.plans(ref, "modify a")
	_, err := f.try(ref, func(op, path string) error {
		if len(path) > 1 && path[0] != '.' {
			return fmt.Errorf("it would %s %s", op, path)
		}
		return nil
	})
	must(t, err)
	f.plans(ref)

	_, err = f.elsewhere(f.path("state")).open().Snapshot(t.Context(), nil)
	wantError(t, err, "data directory")
}

func TestARestoreIsFinishedAfterSIGKILL(t *testing.T) {
	const variable = "WORKSPACE_TEST_KILLED"
	var (
		dir, addr string
		writes    int64
		ref       = &pb.BlobRef{}
	)
	if _, err := fmt.Sscanf(os.Getenv(variable), "%q %s %d %x %d", &dir, &addr, &writes, &ref.Sha256, &ref.Size); err == nil {
		f := at(t, dir)
		f.store = dial(t, addr)
		d := f.open()
		var done atomic.Int64
		d.SetFault(func(string, string) error {
			if done.Add(1) > writes {
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			}
			return nil
		})
		t.Fatal(d.Restore(t.Context(), ref, func(undo *pb.BlobRef) error {
			_, err := fmt.Printf("%x %d\n", undo.GetSha256(), undo.GetSize())
			return err
		}))
	}

	addr = serve(t, t.TempDir())
	f := start(t, "big="+noise(1, mib+1))
	f.store = dial(t, addr)
	for i := range 20 {
		f.write(fmt.Sprintf("%d/%d=old", i%3, i))
	}
	ref, want := f.snapshot(), f.state()
	f.remove("1")
	f.write("big=small", "0/0=new", "2/added=new")
	before := f.state()
	for _, writes := range []int{2, 6, 19, 33} {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), fmt.Sprintf("%s=%q %s %d %x %d", variable, f.dir, addr, writes, ref.GetSha256(), ref.GetSize()))
		out, err := child.Output()
		wantError(t, err, "killed")
		undo := &pb.BlobRef{}
		_, err = fmt.Sscanf(string(out), "%x %d", &undo.Sha256, &undo.Size)
		must(t, err)
		f.restore(ref)
		equal(t, "after the second try", f.state(), want)
		f.restore(undo)
		equal(t, "after the undo", f.state(), before)
	}
}
