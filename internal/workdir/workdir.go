// Package workdir joins a workflow's directories to its journal: it opens them with
// what the journal knows, and decides whether the workflow can resume on them. The Go
// SDK calls it, and the other SDKs reach it through "stepkeep workspace sdk".
//
// It imports client/workspace, and reaches the sidecar only over gRPC.
package workdir

import (
	"context"
	"fmt"

	"google.golang.org/grpc"

	"github.com/stepkeep/stepkeep/client/workspace"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// A Workflow is the journal of one workflow. Every call goes through its blobs' Transfer.
type Workflow struct {
	Blobs    blob.Store
	Operator pb.OperatorServiceClient
}

// Open returns one of the workflow's directories.
func (w Workflow) Open(dir string, opts ...workspace.Option) *workspace.Dir {
	return workspace.Open(w.Blobs, dir, append([]workspace.Option{workspace.After(w.Restore)}, opts...)...)
}

// Restore returns one of the workflow's restores, or the newest if number is 0, or nil if there is none.
func (w Workflow) Restore(ctx context.Context, number uint32) (restore *pb.Restore, err error) {
	err = w.Blobs.Transfer(ctx, func(ctx context.Context) error {
		request := &pb.GetRestoreRequest{WorkflowId: w.Blobs.WorkflowID, Restore: number}
		reply, err := w.Operator.GetRestore(ctx, request, grpc.WaitForReady(true))
		if r := refusal.FromStatus(err); r != nil && r.Reason == pb.Reason_REASON_NOT_FOUND {
			return nil
		}
		restore = reply.GetRestore()
		return err
	})
	return restore, err
}

// Paths names the first few of some paths, in a form that is safe for a terminal.
func Paths(paths []string) string {
	const shown = 3
	text := ""
	for i, path := range paths[:min(len(paths), shown)] {
		if i > 0 {
			text += ", "
		}
		text += fmt.Sprintf("%.120q", path)
	}
	if len(paths) > shown {
		text += fmt.Sprintf(" and %d more", len(paths)-shown)
	}
	return text
}

// ChangedPaths is Paths for those of some changes.
func ChangedPaths(changes []workspace.Change) string {
	paths := make([]string, len(changes))
	for i, change := range changes {
		paths[i] = change.Path
	}
	return Paths(paths)
}
