package checkpoint

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client/workspace"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/workdir"
)

// An sdkRequest is an operation on a directory that an SDK in another language asks for.
type sdkRequest struct {
	Operation   string    `json:"operation"`
	WorkflowID  string    `json:"workflow_id"`
	Lease       string    `json:"lease"`
	Environment string    `json:"environment"`
	Directory   string    `json:"directory"`
	Snapshot    *blobName `json:"snapshot"`
	Restore     uint32    `json:"restore"`
	MaxFileSize int64     `json:"max_file_size"`
	MaxSize     int64     `json:"max_size"`

	r *remote.Sidecar
}

type blobName struct {
	SHA256 []byte `json:"sha256"`
	Size   uint64 `json:"size"`
}

func workspaceSDKCommand(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "sdk",
		Short: "Save or restore a directory for an SDK in another language",
		Long: `Save or restore a directory for an SDK in another language. It reads one line of
JSON and answers with one, waits out a sidecar that is away, and stops as soon as
its standard input is closed. docs/internals/writing-an-sdk.md has the format.`,
		Example: "  stepkeep workspace sdk --addr 127.0.0.1:7420",
		Args:    cmdline.ArgsOfUse,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, _ []string) error {
			reply, err := serveSDKRequest(ctx, r, bufio.NewReader(os.Stdin))
			if err != nil {
				failure := map[string]string{"message": err.Error(), "reason": ""}
				if refused, ok := errors.AsType[*refusal.Error](err); ok {
					failure["reason"] = strings.TrimPrefix(refused.Reason.String(), "REASON_")
				}
				reply = map[string]any{"error": failure}
			}
			writeErr := json.NewEncoder(c.Stdout).Encode(reply)
			return errors.Join(err, writeErr)
		}),
	}
}

func serveSDKRequest(ctx context.Context, r *remote.Sidecar, in *bufio.Reader) (map[string]any, error) {
	req := &sdkRequest{r: r}
	line, _ := in.ReadBytes('\n') // A line that is cut short fails to parse.
	if err := json.Unmarshal(line, req); err != nil {
		return nil, fmt.Errorf("the request is not one line of JSON: %w", err)
	}
	lacksSnapshot := req.Snapshot == nil && req.Operation != "snapshot"
	if !filepath.IsAbs(req.Directory) || lacksSnapshot {
		return nil, errors.New("the request needs an absolute directory, and a snapshot unless it takes one")
	}
	// Standard input closes when the agent dies. Stop then, or the files could change under its successor.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		_, _ = io.Copy(io.Discard, in)
		stop(errors.New("standard input was closed; keep it open until the reply"))
	}()
	reply, err := req.do(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return reply, err
}

func (req *sdkRequest) do(ctx context.Context) (map[string]any, error) {
	var snapshot *stepkeepv1.BlobRef
	if req.Snapshot != nil {
		snapshot = &stepkeepv1.BlobRef{Sha256: req.Snapshot.SHA256, Size: req.Snapshot.Size}
	}
	var options []workspace.Option
	if req.MaxFileSize != 0 {
		options = append(options, workspace.MaxFileSize(req.MaxFileSize))
	}
	if req.MaxSize != 0 {
		options = append(options, workspace.MaxSize(req.MaxSize))
	}
	switch req.Operation {
	case "snapshot":
		taken, err := req.files().Open(req.Directory, options...).Snapshot(ctx, snapshot)
		return map[string]any{"snapshot": blobName{taken.GetSha256(), taken.GetSize()}}, err
	case "missing":
		trouble, err := req.files().Check(ctx, req.Directory, req.Environment, snapshot)
		return map[string]any{"missing": trouble != "", "trouble": trouble}, err
	case "compare":
		difference, err := req.files().Compare(ctx, req.Directory, snapshot)
		return map[string]any{"difference": difference}, err
	case "restore":
		left := []string{}
		err := req.restore(ctx, snapshot, func(change workspace.Change) { left = append(left, change.String()) })
		return map[string]any{"left": left}, err
	}
	return nil, fmt.Errorf("the operation %q is none of snapshot, missing, compare and restore", req.Operation)
}

func (req *sdkRequest) restore(ctx context.Context, snapshot *stepkeepv1.BlobRef, left func(workspace.Change)) error {
	begun, err := req.files().Restore(ctx, req.Restore)
	if err != nil {
		return err
	}
	if begun == nil {
		return refusal.New(stepkeepv1.Reason_REASON_NOT_FOUND, "workflow %q has no restore %d", req.WorkflowID, req.Restore)
	}
	dir := req.files().Open(req.Directory, workspace.Continuing(begun), workspace.OnLeave(left))
	target := &stepkeepv1.Snapshot{Environment: req.Environment, Blob: snapshot, Directory: []byte(req.Directory)}
	return restoreAndRecord(ctx, dir, target, func(request *stepkeepv1.RecordRestoreRequest) error {
		request.Lease = req.Lease
		request.Restore = req.Restore
		return retryUnavailable(ctx, func(ctx context.Context) error {
			_, err := req.agent().RecordRestore(ctx, request)
			return err
		})
	})
}

func (req *sdkRequest) agent() stepkeepv1.AgentServiceClient {
	return stepkeepv1.NewAgentServiceClient(req.r.Blocking)
}

func (req *sdkRequest) files() workdir.Workflow {
	return workdir.Workflow{
		Blobs:    blob.Store{Agent: req.agent(), WorkflowID: req.WorkflowID, Transfer: retryUnavailable},
		Operator: stepkeepv1.NewOperatorServiceClient(req.r.Blocking),
	}
}

// retryUnavailable calls try until the sidecar answers, and returns a refusal as a [refusal.Error].
// Unlike the Go SDK it does not wait out a full disk. The calling SDK parks the workflow instead.
func retryUnavailable(ctx context.Context, try func(context.Context) error) error {
	for {
		err := try(ctx)
		if status.Code(err) != codes.Unavailable || ctx.Err() != nil {
			if refused := refusal.FromStatus(err); refused != nil {
				return refused
			}
			return err
		}
		time.Sleep(remote.ReconnectDelay)
	}
}
