package checkpoint

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

func sendSDKRequest(t *testing.T, c *client.Client, job sdkRequest) (map[string]any, error) {
	t.Helper()
	in, open := io.Pipe()
	defer open.Close()
	go func() { _ = json.NewEncoder(open).Encode(job) }()
	return serveSDKRequest(t.Context(), &remote.Sidecar{Blocking: c.Conn()}, bufio.NewReader(in))
}

func TestAnSDKSavesAndRestoresADirectoryThroughTheBinary(t *testing.T) {
	s := sidecartest.Start(t)
	ctx := t.Context()
	dir := t.TempDir()
	agent := pb.NewAgentServiceClient(s.Client().Conn())
	file := filepath.Join(dir, "file")
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	open := func() string {
		opened, err := agent.OpenWorkflow(ctx, &pb.OpenWorkflowRequest{WorkflowId: "w"})
		check(err)
		return opened.GetLease()
	}
	job := sdkRequest{Operation: "snapshot", WorkflowID: "w", Lease: open(), Environment: "workspace", Directory: dir, Restore: 1}
	check(os.WriteFile(file, []byte("good"), 0o600))
	reply, err := sendSDKRequest(t, s.Client(), job)
	check(err)
	job.Snapshot = new(reply["snapshot"].(blobName))
	saved := &pb.Snapshot{
		Environment: job.Environment,
		Directory:   []byte(dir),
		Blob:        &pb.BlobRef{Sha256: job.Snapshot.SHA256, Size: job.Snapshot.Size},
	}
	_, err = agent.SaveCheckpoint(ctx, &pb.SaveCheckpointRequest{Lease: job.Lease, StepId: "c", Snapshots: []*pb.Snapshot{saved}})
	check(err)

	check(os.Remove(file))
	job.Operation = "missing"
	if reply, err := sendSDKRequest(t, s.Client(), job); err != nil || reply["missing"] != true {
		t.Fatalf("an emptied directory gave %v, %v", reply, err)
	}
	_, err = agent.Rewind(ctx, &pb.RewindRequest{Lease: job.Lease, Terms: &pb.RewindTerms{Checkpoint: "1"}})
	check(err)
	job.Operation = "restore"
	if _, err := sendSDKRequest(t, s.Client(), job); err == nil || !strings.Contains(err.Error(), "was rewound") {
		t.Fatalf("a fenced lease gave %v", err)
	}
	if _, err := os.Stat(file); err == nil {
		t.Fatal("a fenced lease changed the directory")
	}
	job.Lease = open()
	_, err = sendSDKRequest(t, s.Client(), job)
	check(err)
	if got, _ := os.ReadFile(file); string(got) != "good" {
		t.Errorf("the file holds %q", got)
	}
	_, err = agent.BeginStep(ctx, &pb.BeginStepRequest{Lease: job.Lease, StepId: "next"})
	check(err)
}

func TestAJobForAnSDKStopsWhenItsAgentIsGone(t *testing.T) {
	c, err := client.Dial("unix://" + filepath.Join(t.TempDir(), "nobody"))
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	line, _ := json.Marshal(sdkRequest{Operation: "snapshot", WorkflowID: "w", Directory: t.TempDir()})
	_, err = serveSDKRequest(context.Background(), &remote.Sidecar{Blocking: c.Conn()},
		bufio.NewReader(strings.NewReader(string(line)+"\n")))
	if err == nil || !strings.Contains(err.Error(), "standard input was closed") {
		t.Errorf("got %v", err)
	}
}
