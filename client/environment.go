package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/client/workspace"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/shell"
	"github.com/stepkeep/stepkeep/internal/workdir"
)

// defaultRestoreTimeout is the value of Client.restoreTimeout outside tests.
const defaultRestoreTimeout = 10 * time.Second

// An Environment is something outside the journal, such as a database, that goes back with the
// workflow when the workflow is rewound. Its methods get a context with no workflow, so they cannot
// run steps.
type Environment interface {
	// Snapshot returns what Restore needs, in at most 256 MiB. That may be the state itself, or the
	// name of a copy that is kept elsewhere.
	Snapshot(ctx context.Context) ([]byte, error)
	// Restore brings back the state of a snapshot. If it is cut off, it is called again.
	Restore(ctx context.Context, snapshot []byte) error
}

// An environment is a named directory or Environment of a checkpoint. For a directory, custom is
// nil.
type environment struct {
	name    string
	dir     string
	options []workspace.Option
	custom  Environment
	open    *workspace.Dir
}

// Include saves a snapshot of env with the checkpoint. name must differ from those of the
// checkpoint's other environments.
func Include(name string, env Environment) CheckpointOption {
	return func(s *checkpointSettings) {
		s.environments = append(s.environments, environment{name: name, custom: env})
		if env == nil {
			s.err = invalid("environment %q is nil", name)
		}
	}
}

// Workspace saves a snapshot of a directory with the checkpoint. The snapshot leaves out what git
// ignores and what .stepkeepignore excludes. The checkpoint is refused while any step's body is
// running. Name every directory in each checkpoint.
//
// A restore goes to the directory that the code names at that time, wherever the snapshot was
// taken. A forked workflow therefore needs a directory of its own.
//
// The workflow parks if the directory cannot be saved or restored. Stepkeep also checks the
// directory when a replay passes the newest checkpoint that has a snapshot, and after a wait. The
// workflow parks if the directory is missing, or has lost that checkpoint's changes although no
// later step could explain it. If that checkpoint is in a finished turn of a [Loop] or in a
// finished [Race], Stepkeep looks for the directory at its recorded path.
func Workspace(dir string, opts ...workspace.Option) CheckpointOption {
	return func(s *checkpointSettings) {
		name := "workspace"
		isTaken := func(e environment) bool { return e.name == name }
		for n := 2; slices.ContainsFunc(s.environments, isTaken); n++ {
			name = "workspace#" + strconv.Itoa(n)
		}
		abs, err := filepath.Abs(dir)
		if dir == "" || err != nil {
			s.err = invalid("the directory %q of a Workspace has no absolute path", dir)
		}
		s.environments = append(s.environments, environment{name: name, dir: abs, options: opts})
	}
}

func checkEnvironments(all []environment) error {
	err := limit.Count("environments", len(all), limit.Environments)
	for i, e := range all {
		if slices.ContainsFunc(all[:i], func(other environment) bool { return other.name == e.name }) {
			err = cmp.Or(err, invalid("two environments have the name %q", e.name))
		}
		err = cmp.Or(err, limit.ID("an environment's name", e.name, limit.Name))
	}
	return err
}

func (c *Client) files(workflowID string) workdir.Workflow {
	blobs := blob.Store{Agent: c.agent, WorkflowID: workflowID, Transfer: c.transfer}
	return workdir.Workflow{Blobs: blobs, Operator: c.operator()}
}

func (x *execution) files() workdir.Workflow { return x.c.files(x.id) }

// directory opens an environment's workspace. The checkpoints of a Loop share one, and so share its
// cache.
func (c *checkpoint) directory(e *environment) *workspace.Dir {
	if e.open == nil {
		warn := workspace.OnLeave(func(left workspace.Change) {
			c.x.c.log.Warn("a restore could not take everything back", "workflow", c.x.id, "directory", e.dir, "left", left.String())
		})
		e.open = c.x.files().Open(e.dir, append([]workspace.Option{warn}, e.options...)...)
	}
	return e.open
}

func (e *environment) snapshot(ref *pb.BlobRef) *pb.Snapshot {
	return &pb.Snapshot{Environment: e.name, Blob: ref, Directory: []byte(e.dir)}
}

// in returns the blob of the environment's snapshot among snapshots, or nil.
func (e *environment) in(snapshots []*pb.Snapshot) *pb.BlobRef {
	for _, s := range snapshots {
		if s.GetEnvironment() == e.name {
			return s.GetBlob()
		}
	}
	return nil
}

// snapshots takes a snapshot of each environment. bases are the previous snapshots, which save
// work.
func (c *checkpoint) snapshots(ctx context.Context, bases []*pb.Snapshot) (taken []*pb.Snapshot, _ error) {
	for i := range c.environments {
		e := &c.environments[i]
		ref, err := c.snapshot(ctx, e, e.in(bases))
		if err != nil {
			return nil, c.x.faultUnlessStopped(ctx, err, "environment %q cannot be saved with checkpoint %q", e.name, c.id)
		}
		taken = append(taken, e.snapshot(ref))
	}
	return taken, nil
}

func (c *checkpoint) snapshot(ctx context.Context, e *environment, base *pb.BlobRef) (*pb.BlobRef, error) {
	if e.custom == nil {
		return c.directory(e).Snapshot(ctx, base)
	}
	data, err := e.custom.Snapshot(outside(ctx))
	if err == nil {
		data, err = proto.Marshal(&pb.SnapshotData{Data: data})
	}
	if err != nil {
		return nil, err
	}
	return c.x.files().Blobs.Put(ctx, data)
}

// prepareEnvironments restores the environments of a replayed checkpoint if a rewind is pending.
// Otherwise it checks them, if the workflow resumes from this checkpoint.
func (c *checkpoint) prepareEnvironments(ctx context.Context, saved *pb.SaveCheckpointResponse) error {
	if restore := saved.GetRestore(); restore != nil {
		c.x.recheck.against.Store(nil)
		if err := c.restoreAll(ctx, restore); err != nil {
			return err
		}
		c.x.recheck.against.Store(c.directoriesIn(saved.GetCheckpoint()))
		return nil
	}
	if !saved.GetResumedFrom() {
		return nil
	}
	return c.x.resumeOn(ctx, c.directoriesIn(saved.GetCheckpoint()))
}

// directoriesIn returns a checkpoint's directories, at the paths that the code gives them.
func (c *checkpoint) directoriesIn(saved *pb.Checkpoint) *savedDirectories {
	all := &savedDirectories{checkpoint: saved.GetNumber()}
	for _, e := range c.environments {
		if ref := e.in(saved.GetSnapshots()); ref != nil && e.custom == nil {
			all.snapshots = append(all.snapshots, e.snapshot(ref))
		}
	}
	return all
}

// checkSkipped checks the directories of a checkpoint that the replay skips. The code that names
// them does not run, so they are looked for at their recorded paths.
func (x *execution) checkSkipped(ctx context.Context, skipped *pb.Checkpoint) error {
	if skipped == nil {
		return nil
	}
	return x.resumeOn(ctx, recordedDirectories(skipped.GetNumber(), skipped.GetSnapshots()))
}

// resumeOn checks the directories now, and has them checked again after each wait.
func (x *execution) resumeOn(ctx context.Context, saved *savedDirectories) error {
	x.recheck.against.Store(saved)
	return x.checkDirectories(ctx, saved)
}

// checkDirectories parks a workflow that cannot go on with its directories as they are.
func (x *execution) checkDirectories(ctx context.Context, saved *savedDirectories) error {
	for _, s := range saved.snapshots {
		dir := string(s.GetDirectory())
		trouble, err := x.files().Check(ctx, dir, s.GetEnvironment(), s.GetBlob())
		if err != nil {
			return x.faultUnlessStopped(ctx, err, "directory %q cannot be checked", dir)
		}
		if trouble != "" {
			return x.fault(saved.checkpoint, fmt.Sprintf("directory %q %s", dir, trouble))
		}
	}
	return nil
}

// restoreAll restores the environments that a rewind has left pending, and records each stage.
func (c *checkpoint) restoreAll(ctx context.Context, restore *pb.Restore) error {
	c.x.restores.Add(1)
	defer c.x.restores.Add(-1)
	record := func(req *pb.RecordRestoreRequest) error {
		req.Lease = c.x.lease
		req.Restore = restore.GetNumber()
		_, err := c.x.call(ctx, &pb.Call{Request: &pb.Call_RecordRestore{RecordRestore: req}})
		return err
	}
	for _, s := range restore.GetPending() {
		i := slices.IndexFunc(c.environments, func(e environment) bool {
			return e.name == s.GetEnvironment() && (e.custom == nil) == (len(s.GetDirectory()) > 0)
		})
		if i < 0 {
			return c.x.fault(0, fmt.Sprintf("it has the environment %q, which the code no longer gives it", s.GetEnvironment()))
		}
		e := &c.environments[i]
		e.open = nil
		e.options = append(slices.Clip(e.options), workspace.Continuing(restore))
		err := c.restore(ctx, e, s.GetBlob(), func(undo *pb.BlobRef) error {
			return record(&pb.RecordRestoreRequest{Stage: &pb.RecordRestoreRequest_Saved{Saved: e.snapshot(undo)}})
		})
		if err == nil {
			err = record(&pb.RecordRestoreRequest{Stage: &pb.RecordRestoreRequest_Restored{Restored: e.name}})
		}
		if err != nil {
			return c.x.faultUnlessStopped(ctx, err, "environment %q cannot be restored", e.name)
		}
	}
	return nil
}

func (c *checkpoint) restore(ctx context.Context, e *environment, ref *pb.BlobRef, saved func(*pb.BlobRef) error) error {
	if e.custom == nil {
		return c.directory(e).Restore(ctx, ref, saved)
	}
	snapshot := &pb.SnapshotData{}
	v, err := c.x.c.fetch(ctx, c.x.id, &pb.Value{Kind: &pb.Value_Blob{Blob: ref}})
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(v.bytes, snapshot); err != nil {
		return err
	}
	return e.custom.Restore(outside(ctx), snapshot.GetData())
}

// whenRestored calls try, and calls it again for as long as the sidecar says that a restore must
// come first.
func (s *step) whenRestored(ctx context.Context, try func() error) error {
	var since time.Time
	for {
		err := try()
		if !errors.Is(err, errRestoring) {
			return err
		}
		if since.IsZero() || s.x.restores.Load() > 0 {
			since = time.Now()
		} else if time.Since(since) > s.x.c.restoreTimeout {
			return s.x.fault(0, fmt.Sprintf("the code went on to step %q without reaching that checkpoint", s.id))
		}
		slept := sleep(ctx, pollDelay)
		if err := cmp.Or(slept, s.stopped(ctx)); err != nil {
			return err
		}
	}
}

// faultUnlessStopped calls fault for the error of a snapshot, a restore or a check. If the work was
// only stopped, it returns the reason for that instead.
func (x *execution) faultUnlessStopped(ctx context.Context, err error, format string, args ...any) error {
	if isFenced(err) || errors.Is(err, ErrParked) {
		return err
	}
	if stopped := cmp.Or(x.halted(), ctx.Err()); stopped != nil {
		return stopped
	}
	return x.fault(0, fmt.Sprintf(format, args...)+": "+err.Error())
}

// fault returns the halt that parks the workflow because of an environment. If a rewind could bring
// the environment back, missingAt is the checkpoint to rewind to. Otherwise it is 0.
func (x *execution) fault(missingAt uint32, message string) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.faulted == nil {
		x.faulted = &pb.EnvironmentFault{Checkpoint: missingAt, Message: limit.Clip(message, limit.Note)}
	}
	resume := shell.Command("resume", x.id)
	next := "fix the cause, then: " + resume
	if missingAt != 0 {
		rewind := shell.Command("rewind", x.id, strconv.Itoa(int(missingAt)))
		next = "bring it back with: " + rewind + "; or go on as things are with: " + resume
	}
	return refused(&refusal.Error{
		Reason:  pb.Reason_REASON_PARKED,
		Park:    pb.ParkReason_PARK_REASON_ENVIRONMENT,
		Message: fmt.Sprintf("workflow %q is parked: %s; %s", x.id, message, next),
	})
}
