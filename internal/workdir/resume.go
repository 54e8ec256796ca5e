package workdir

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc"

	"github.com/stepkeep/stepkeep/client/workspace"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Check says why the workflow cannot resume on dir, or returns "" if it can. snapshot is from the
// newest checkpoint that has one. The text is a predicate, to follow the directory's name.
//
// The workflow cannot resume if the directory is missing. If no step since the checkpoint could
// have changed the files, it also cannot resume in two more cases: the checkpoint's own changes are
// gone, or its audit has yet to run and would look at other files. Any other edit is allowed.
func (w Workflow) Check(ctx context.Context, dir, environment string, snapshot *pb.BlobRef) (trouble string, _ error) {
	open := w.Open(dir)
	missing, err := open.Missing(ctx, snapshot)
	if err != nil {
		return "", err
	}
	checkpoint, err := w.newestWith(ctx, environment, snapshot)
	since := &sinceCheckpoint{explained: true} // A checkpoint that cannot be read shows no loss.
	if checkpoint != nil {
		since, err = w.readSince(ctx, checkpoint, environment)
	}
	switch {
	case err != nil:
		return "", err
	case missing && !since.branchEnded:
		return "is missing or empty", nil
	case missing, since.explained:
		return "", nil
	}
	differences, err := open.Differences(ctx, snapshot)
	if err == nil && len(differences) == 0 {
		return "", nil
	}
	if since.auditBegan { // The audit may have left files of its own.
		differences = slices.DeleteFunc(differences, func(c workspace.Change) bool { return c.Kind == workspace.Remove })
	}
	if since.auditDue && (err != nil || len(differences) > 0) {
		paths := ChangedPaths(differences)
		return fmt.Sprintf("differs in %s from checkpoint %d, which has yet to be audited", paths, checkpoint.GetNumber()), err
	}
	earlier, err := w.earlier(ctx, checkpoint, environment)
	if err != nil {
		return "", err
	}
	lost, err := open.Lost(ctx, snapshot, earlier)
	if len(lost) == 0 {
		return "", err
	}
	note := headNote(ctx, open, snapshot)
	return fmt.Sprintf("has lost the changes that checkpoint %d has in %s%s", checkpoint.GetNumber(), Paths(lost), note), nil
}

// Compare says how dir differs from a snapshot, or returns "". The text is a predicate, to follow the directory's name.
func (w Workflow) Compare(ctx context.Context, dir string, snapshot *pb.BlobRef) (difference string, _ error) {
	open := w.Open(dir)
	missing, err := open.Missing(ctx, snapshot)
	if err != nil {
		return "", err
	}
	if missing {
		return "is missing or empty", nil
	}
	differences, err := open.Differences(ctx, snapshot)
	if len(differences) == 0 {
		return "", err
	}
	return "differs in " + ChangedPaths(differences), nil
}

// headNote warns whoever is about to rewind that git's HEAD has moved too. It returns "" if it has not.
func headNote(ctx context.Context, dir *workspace.Dir, snapshot *pb.BlobRef) string {
	changes, _ := dir.Plan(ctx, snapshot) // If this fails, the workflow parks without the note.
	for _, change := range changes {
		if change.Command != "" {
			return fmt.Sprintf(" (%.200s, and a rewind brings back no commit)", change.Reason)
		}
	}
	return ""
}

func blobOf(checkpoint *pb.Checkpoint, environment string) *pb.BlobRef {
	for _, s := range checkpoint.GetSnapshots() {
		if s.GetEnvironment() == environment {
			return s.GetBlob()
		}
	}
	return nil
}

// newestWith returns the newest checkpoint that has this snapshot, or nil.
func (w Workflow) newestWith(ctx context.Context, environment string, snapshot *pb.BlobRef) (found *pb.Checkpoint, err error) {
	err = w.eachCheckpoint(ctx, func(c *pb.Checkpoint) bool {
		if bytes.Equal(blobOf(c, environment).GetSha256(), snapshot.GetSha256()) {
			found = c
		}
		return found == nil
	})
	return found, err
}

// earlier returns the snapshots that show what a checkpoint has changed: the
// workflow's first, and the last one before the checkpoint that differs from the checkpoint's.
func (w Workflow) earlier(ctx context.Context, checkpoint *pb.Checkpoint, environment string) (earlier workspace.Earlier, err error) {
	first := checkpoint
	err = w.eachCheckpoint(ctx, func(c *pb.Checkpoint) bool {
		ref := blobOf(c, environment)
		if ref == nil || c.GetNumber() >= checkpoint.GetNumber() {
			return true
		}
		if earlier.Others == nil && !bytes.Equal(ref.GetSha256(), blobOf(checkpoint, environment).GetSha256()) {
			earlier.Others = append(earlier.Others, ref)
		}
		first = c
		return true
	})
	if first.GetLastCompletedStep() == "" {
		earlier.Baseline = blobOf(first, environment)
	} else {
		earlier.Others = append(earlier.Others, blobOf(first, environment))
	}
	return earlier, err
}

// eachCheckpoint calls fn with the checkpoints, newest first, until it returns false.
func (w Workflow) eachCheckpoint(ctx context.Context, fn func(*pb.Checkpoint) bool) error {
	request := &pb.ListCheckpointsRequest{WorkflowId: w.Blobs.WorkflowID}
	for {
		var page *pb.ListCheckpointsResponse
		err := w.Blobs.Transfer(ctx, func(ctx context.Context) (err error) {
			page, err = w.Operator.ListCheckpoints(ctx, request, grpc.WaitForReady(true))
			return err
		})
		if err != nil {
			return err
		}
		for _, c := range page.GetCheckpoints() {
			if !fn(c) {
				return nil
			}
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return nil
		}
	}
}
