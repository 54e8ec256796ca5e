package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"reflect"
	"strings"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// A Trust says how far a checkpoint can be trusted.
type Trust string

// The states of a checkpoint that has been saved.
const (
	// Captured means that the checkpoint is saved, and that no audit has judged it.
	Captured Trust = "captured"
	// Verified means that an audit passed it.
	Verified Trust = "verified"
	// Rejected means that an audit failed it.
	Rejected Trust = "rejected"
	// Stale means that it has outlived its [ValidFor], or that its fingerprint in the plan has changed.
	Stale Trust = "stale"
)

// CheckpointInfo describes a checkpoint.
type CheckpointInfo struct {
	Number            int               `json:"number"`
	Name              string            `json:"name"`
	Type              CheckpointType    `json:"type"`
	Trust             Trust             `json:"trust"`
	LastCompletedStep string            `json:"last_completed_step"`
	Version           string            `json:"version"`
	Time              time.Time         `json:"time"`
	Evidence          map[string]string `json:"evidence"`
	// Rewinds is how often the workflow has gone back to the checkpoint.
	Rewinds int `json:"rewinds"`
	// Damage says why the checkpoint could not be read. It is empty if it could, or if nothing
	// tried.
	Damage string `json:"damage"`
}

// ID identifies this very checkpoint to [Rewind], as [Mark.ID] does.
func (c CheckpointInfo) ID() string { return Mark{Number: c.Number}.ID() }

func checkpointInfo(c *pb.Checkpoint) CheckpointInfo {
	info := CheckpointInfo{
		Number:            int(c.GetNumber()),
		Name:              c.GetName(),
		Type:              CheckpointType(enumWord(c.GetType().String(), typePrefix)),
		Trust:             Trust(enumWord(c.GetState().String(), "CHECKPOINT_STATE_")),
		LastCompletedStep: c.GetLastCompletedStep(),
		Version:           c.GetVersion(),
		Evidence:          c.GetEvidence(),
		Rewinds:           int(c.GetRewinds()),
		Damage:            c.GetDamage(),
	}
	if c.GetCreateTime() != nil {
		info.Time = c.GetCreateTime().AsTime()
	}
	return info
}

func checkpointInfos(checkpoints []*pb.Checkpoint) (infos []CheckpointInfo) {
	for _, c := range checkpoints {
		infos = append(infos, checkpointInfo(c))
	}
	return infos
}

// enumWord returns the name of an enum's value in lower case and without its prefix, or "" for the unspecified value.
func enumWord(name, prefix string) string {
	word := strings.ToLower(strings.TrimPrefix(name, prefix))
	return strings.TrimSuffix(word, "unspecified")
}

// Save says what [Client.SaveCheckpoint] records with a state. No field is required.
type Save struct {
	// LastCompletedStep is the agent's own name for the last thing that is done.
	LastCompletedStep string
	// Name is for a plan or an audit to refer to. The default is "checkpoint".
	Name string
	// Version is the version of the agent's code.
	Version  string
	Evidence map[string]string
	// ValidFor has the effect of the option [ValidFor]. Zero means for ever.
	ValidFor time.Duration
	// IfNewest makes the save conditional, which keeps two agents off one job. The save fails with
	// [ErrConflict] unless the newest checkpoint has this number. 0 means that there is no
	// checkpoint yet.
	IfNewest *int
	// Complete also ends the workflow, with the state as its result.
	Complete bool
}

// SaveCheckpoint saves the state of an agent that uses no steps, and only wants to pick up where it
// left off with [LoadCheckpoint]. It creates the workflow if necessary, and returns once the state
// is on disk. Inside a workflow, use [Checkpoint].
func (c *Client) SaveCheckpoint(ctx context.Context, workflowID string, state any, s Save) (CheckpointInfo, error) {
	req := &pb.SaveCheckpointRequest{
		WorkflowId:        workflowID,
		Name:              s.Name,
		LastCompletedStep: s.LastCompletedStep,
		Version:           s.Version,
		Evidence:          validText(s.Evidence),
		ValidFor:          optional(s.ValidFor),
		Complete:          s.Complete,
		RequestId:         rand.Text(),
	}
	if s.IfNewest != nil {
		req.IfNewest = new(uint32(*s.IfNewest))
	}
	err := checked(cmp.Or(
		limit.ID("workflow ID", workflowID, limit.WorkflowID),
		limit.Text("Name", s.Name, limit.Name),
		limit.Text("Version", s.Version, limit.Name),
		limit.Text("LastCompletedStep", s.LastCompletedStep, limit.StepID),
		limit.EvidenceSet(req.GetEvidence()),
	))
	if err != nil {
		return CheckpointInfo{}, err
	}
	encoded, err := encodeAny("the state", state)
	if err != nil {
		return CheckpointInfo{}, invalid("the state of workflow %q cannot be recorded: %v", workflowID, err)
	}
	reply, err := c.callWith(ctx, workflowID, &pb.Call{Request: &pb.Call_SaveCheckpoint{SaveCheckpoint: req}}, encoded, c.call)
	if s.Complete {
		c.deltas.bases.Forget(workflowID)
	}
	return checkpointInfo(reply.GetSaveCheckpoint().GetCheckpoint()), err
}

// Loaded is the checkpoint that [LoadCheckpoint] found, with what an agent should know before it
// goes on.
type Loaded[T any] struct {
	State T
	CheckpointInfo
	// Skipped are the newer checkpoints that were damaged, rejected or stale.
	Skipped []CheckpointInfo
	// UncertainSteps are the IDs of the steps that may or may not have had their effect. Resolve
	// them before going on.
	UncertainSteps []string
	// Notes are the notes given to each rewind to the checkpoint.
	Notes []string
	// ChangedDirectories are the checkpoint's workspaces whose files on this machine differ from
	// those saved with State, or could not be compared with them.
	ChangedDirectories []string
}

// LoadCheckpoint returns a workflow's newest checkpoint that is not damaged, rejected or stale. It
// logs any checkpoint that it skips, and any directory that has changed since. It changes no file.
//
// The error matches [ErrNotFound] only if the workflow has no checkpoint at all. Only then should
// an agent start afresh.
func LoadCheckpoint[T any](ctx context.Context, c *Client, workflowID string) (loaded Loaded[T], err error) {
	err = cmp.Or(
		checkType("the state", reflect.TypeFor[T]()),
		checked(limit.ID("workflow ID", workflowID, limit.WorkflowID)),
	)
	if err != nil {
		return loaded, err
	}
	req := &pb.LoadCheckpointRequest{WorkflowId: workflowID}
	reply, err := c.call(ctx, &pb.Call{Request: &pb.Call_LoadCheckpoint{LoadCheckpoint: req}})
	if err != nil {
		return loaded, err
	}
	resp := reply.GetLoadCheckpoint()
	c.reportSkipped(workflowID, resp)
	v, err := c.fetchBase(ctx, workflowID, resp.GetState())
	if err != nil {
		return loaded, err
	}
	loaded.State, err = decode[T](v)
	if err != nil {
		number := resp.GetCheckpoint().GetNumber()
		return loaded, refused(refusal.New(pb.Reason_REASON_MISMATCH, "checkpoint %d of workflow %q: %v", number, workflowID, err))
	}
	loaded.CheckpointInfo = checkpointInfo(resp.GetCheckpoint())
	loaded.Skipped = checkpointInfos(resp.GetSkipped())
	loaded.Notes = resp.GetNotes()
	for _, step := range resp.GetUncertainSteps() {
		loaded.UncertainSteps = append(loaded.UncertainSteps, step.GetStepId())
	}
	loaded.ChangedDirectories, err = c.changedDirectories(ctx, workflowID, resp.GetCheckpoint())
	return loaded, err
}

func (c *Client) changedDirectories(ctx context.Context, workflowID string, loaded *pb.Checkpoint) (changed []string, _ error) {
	for _, s := range loaded.GetSnapshots() {
		dir := string(s.GetDirectory())
		if dir == "" {
			continue
		}
		difference, err := c.files(workflowID).Compare(ctx, dir, s.GetBlob())
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			difference = "cannot be compared: " + err.Error()
		}
		if difference != "" {
			changed = append(changed, dir)
			c.log.Warn("the files are not those of the loaded checkpoint",
				"workflow", workflowID, "checkpoint", loaded.GetNumber(), "directory", dir, "reason", difference)
		}
	}
	return changed, nil
}

func (c *Client) reportSkipped(workflowID string, loaded *pb.LoadCheckpointResponse) {
	for _, skipped := range checkpointInfos(loaded.GetSkipped()) {
		reason := cmp.Or(skipped.Damage, string(skipped.Trust))
		c.log.Warn("passing over a checkpoint", "workflow", workflowID, "checkpoint", skipped.Number, "reason", reason)
	}
}
