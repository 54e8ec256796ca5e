package main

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
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client/workspace"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// An errand is what an SDK in another language asks to have done to a directory.
type errand struct {
	Operation   string    `json:"operation"`
	WorkflowID  string    `json:"workflow_id"`
	Lease       string    `json:"lease"`
	Environment string    `json:"environment"`
	Directory   string    `json:"directory"`
	Snapshot    *blobName `json:"snapshot"`
	Restore     uint32    `json:"restore"`
	MaxFileSize int64     `json:"max_file_size"`
	MaxSize     int64     `json:"max_size"`

	r *remote
}

type blobName struct {
	SHA256 []byte `json:"sha256"`
	Size   uint64 `json:"size"`
}

func (c *cli) workspaceSDKCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "sdk",
		Short: "Save or restore a directory for an SDK in another language",
		Long: `Save or restore a directory for an SDK in another language. It reads one line of
JSON and answers with one, waits out a sidecar that is away, and stops as soon as
its standard input is closed. docs/writing-an-sdk.md has the format.`,
		Example: "  stepkeep workspace sdk --addr 127.0.0.1:7420",
		Args:    argsOfUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.withRemote(func(ctx context.Context, r *remote, _ []string) error {
				reply, err := serveErrand(ctx, r, bufio.NewReader(cmd.InOrStdin()))
				if err != nil {
					failure := map[string]string{"message": err.Error(), "reason": ""}
					if refused, ok := errors.AsType[*refusal.Error](err); ok {
						failure["reason"] = strings.TrimPrefix(refused.Reason.String(), "REASON_")
					}
					reply = map[string]any{"error": failure}
				}
				return errors.Join(err, json.NewEncoder(c.stdout).Encode(reply))
			})(cmd, args)
		},
	}
}

func serveErrand(ctx context.Context, r *remote, in *bufio.Reader) (map[string]any, error) {
	e := &errand{r: r}
	line, _ := in.ReadBytes('\n') // what is cut short does not parse
	if err := json.Unmarshal(line, e); err != nil {
		return nil, fmt.Errorf("the request is not one line of JSON: %w", err)
	} else if !filepath.IsAbs(e.Directory) || e.Snapshot == nil && e.Operation != "snapshot" {
		return nil, errors.New("the request needs an absolute directory, and a snapshot unless it takes one")
	}
	// An agent that has died must not have its files changed under the next one.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		_, _ = io.Copy(io.Discard, in)
		stop(errors.New("standard input was closed; keep it open until the reply"))
	}()
	reply, err := e.do(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return reply, err
}

func (e *errand) do(ctx context.Context) (map[string]any, error) {
	var snapshot *stepkeepv1.BlobRef
	if e.Snapshot != nil {
		snapshot = &stepkeepv1.BlobRef{Sha256: e.Snapshot.SHA256, Size: e.Snapshot.Size}
	}
	var options []workspace.Option
	if e.MaxFileSize != 0 {
		options = append(options, workspace.MaxFileSize(e.MaxFileSize))
	}
	if e.MaxSize != 0 {
		options = append(options, workspace.MaxSize(e.MaxSize))
	}
	switch dir := workspace.Open(e, e.Directory, options...); e.Operation {
	case "snapshot":
		taken, err := dir.Snapshot(ctx, snapshot)
		return map[string]any{"snapshot": blobName{taken.GetSha256(), taken.GetSize()}}, err
	case "missing":
		missing, err := dir.Missing(ctx, snapshot)
		return map[string]any{"missing": missing}, err
	case "restore":
		return map[string]any{}, e.restore(ctx, snapshot)
	}
	return nil, fmt.Errorf("the operation %q is none of snapshot, missing and restore", e.Operation)
}

func (e *errand) restore(ctx context.Context, snapshot *stepkeepv1.BlobRef) error {
	begun, err := insist(ctx, func() (*stepkeepv1.GetRestoreResponse, error) {
		return stepkeepv1.NewOperatorServiceClient(e.r.patient).GetRestore(ctx, &stepkeepv1.GetRestoreRequest{WorkflowId: e.WorkflowID, Restore: e.Restore})
	})
	if err != nil {
		return err
	}
	dir := workspace.Open(e, e.Directory, workspace.Continuing(begun.GetRestore()))
	target := &stepkeepv1.Snapshot{Environment: e.Environment, Blob: snapshot, Directory: []byte(e.Directory)}
	return restoreAndRecord(ctx, dir, target, func(request *stepkeepv1.RecordRestoreRequest) error {
		request.Lease, request.Restore = e.Lease, e.Restore
		_, err := insist(ctx, func() (*stepkeepv1.RecordRestoreResponse, error) { return e.agent().RecordRestore(ctx, request) })
		return err
	})
}

func (e *errand) agent() stepkeepv1.AgentServiceClient {
	return stepkeepv1.NewAgentServiceClient(e.r.patient)
}

func (e *errand) Put(ctx context.Context, data []byte) (*stepkeepv1.BlobRef, error) {
	stored, err := insist(ctx, func() (*stepkeepv1.Value, error) {
		return blob.Write(ctx, e.agent(), e.WorkflowID, data, false, grpc.WaitForReady(true))
	})
	return stored.GetBlob(), err
}

func (e *errand) Get(ctx context.Context, ref *stepkeepv1.BlobRef) ([]byte, error) {
	return insist(ctx, func() ([]byte, error) { return blob.Read(ctx, e.agent(), e.WorkflowID, ref, grpc.WaitForReady(true)) })
}

// insist makes a call until the sidecar answers it, and returns a refusal as itself.
func insist[R any](ctx context.Context, call func() (R, error)) (R, error) {
	for {
		reply, err := call()
		if status.Code(err) != codes.Unavailable || ctx.Err() != nil {
			if refused := refusal.FromStatus(err); refused != nil {
				return reply, refused
			}
			return reply, err
		}
		time.Sleep(100 * time.Millisecond)
	}
}
