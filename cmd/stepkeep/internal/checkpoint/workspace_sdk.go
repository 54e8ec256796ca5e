package checkpoint

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

// A sdkRequest is what an SDK in another language asks to have done to a directory.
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
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.WithRemote(func(ctx context.Context, r *remote.Sidecar, _ []string) error {
				reply, err := serveSDKRequest(ctx, r, bufio.NewReader(cmd.InOrStdin()))
				if err != nil {
					failure := map[string]string{"message": err.Error(), "reason": ""}
					if refused, ok := errors.AsType[*refusal.Error](err); ok {
						failure["reason"] = strings.TrimPrefix(refused.Reason.String(), "REASON_")
					}
					reply = map[string]any{"error": failure}
				}
				return errors.Join(err, json.NewEncoder(c.Stdout).Encode(reply))
			})(cmd, args)
		},
	}
}

func serveSDKRequest(ctx context.Context, r *remote.Sidecar, in *bufio.Reader) (map[string]any, error) {
	job := &sdkRequest{r: r}
	line, _ := in.ReadBytes('\n') // what is cut short does not parse
	if err := json.Unmarshal(line, job); err != nil {
		return nil, fmt.Errorf("the request is not one line of JSON: %w", err)
	} else if !filepath.IsAbs(job.Directory) || job.Snapshot == nil && job.Operation != "snapshot" {
		return nil, errors.New("the request needs an absolute directory, and a snapshot unless it takes one")
	}
	// An agent that has died must not have its files changed under the next one.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		_, _ = io.Copy(io.Discard, in)
		stop(errors.New("standard input was closed; keep it open until the reply"))
	}()
	reply, err := job.do(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return reply, err
}

func (job *sdkRequest) do(ctx context.Context) (map[string]any, error) {
	var snapshot *stepkeepv1.BlobRef
	if job.Snapshot != nil {
		snapshot = &stepkeepv1.BlobRef{Sha256: job.Snapshot.SHA256, Size: job.Snapshot.Size}
	}
	var options []workspace.Option
	if job.MaxFileSize != 0 {
		options = append(options, workspace.MaxFileSize(job.MaxFileSize))
	}
	if job.MaxSize != 0 {
		options = append(options, workspace.MaxSize(job.MaxSize))
	}
	switch job.Operation {
	case "snapshot":
		taken, err := job.files().Open(job.Directory, options...).Snapshot(ctx, snapshot)
		return map[string]any{"snapshot": blobName{taken.GetSha256(), taken.GetSize()}}, err
	case "missing":
		trouble, err := job.files().Check(ctx, job.Directory, job.Environment, snapshot)
		return map[string]any{"missing": trouble != "", "trouble": trouble}, err
	case "compare":
		difference, err := job.files().Compare(ctx, job.Directory, snapshot)
		return map[string]any{"difference": difference}, err
	case "restore":
		left := []string{}
		err := job.restore(ctx, snapshot, func(change workspace.Change) { left = append(left, change.String()) })
		return map[string]any{"left": left}, err
	}
	return nil, fmt.Errorf("the operation %q is none of snapshot, missing, compare and restore", job.Operation)
}

func (job *sdkRequest) restore(ctx context.Context, snapshot *stepkeepv1.BlobRef, left func(workspace.Change)) error {
	begun, err := job.files().Restore(ctx, job.Restore)
	if err != nil {
		return err
	} else if begun == nil {
		return refusal.New(stepkeepv1.Reason_REASON_NOT_FOUND, "workflow %q has no restore %d", job.WorkflowID, job.Restore)
	}
	dir := job.files().Open(job.Directory, workspace.Continuing(begun), workspace.OnLeave(left))
	target := &stepkeepv1.Snapshot{Environment: job.Environment, Blob: snapshot, Directory: []byte(job.Directory)}
	return restoreAndRecord(ctx, dir, target, func(request *stepkeepv1.RecordRestoreRequest) error {
		request.Lease, request.Restore = job.Lease, job.Restore
		return retryUnavailable(ctx, func(ctx context.Context) error {
			_, err := job.agent().RecordRestore(ctx, request)
			return err
		})
	})
}

func (job *sdkRequest) agent() stepkeepv1.AgentServiceClient {
	return stepkeepv1.NewAgentServiceClient(job.r.Blocking)
}

func (job *sdkRequest) files() workdir.Workflow {
	return workdir.Workflow{
		Blobs:    blob.Store{Agent: job.agent(), WorkflowID: job.WorkflowID, Transfer: retryUnavailable},
		Operator: stepkeepv1.NewOperatorServiceClient(job.r.Blocking),
	}
}

// retryUnavailable calls try until the sidecar answers it, and returns a refusal as itself. Unlike
// the SDK it does not wait out a full disk: the SDK that runs it parks the workflow.
func retryUnavailable(ctx context.Context, try func(context.Context) error) error {
	for {
		err := try(ctx)
		if status.Code(err) != codes.Unavailable || ctx.Err() != nil {
			if refused := refusal.FromStatus(err); refused != nil {
				return refused
			}
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}
