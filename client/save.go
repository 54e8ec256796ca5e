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
	// Captured is on the executor's word alone.
	Captured Trust = "captured"
	Verified Trust = "verified"
	Rejected Trust = "rejected"
	Stale    Trust = "stale"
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
	// Rewinds is how often the workflow has gone back to it.
	Rewinds int `json:"rewinds"`
	// Damage says why it could not be read, if that was tried.
	Damage string `json:"damage"`
}

// ID is as [Mark.ID].
func (c CheckpointInfo) ID() string { return Mark{Number: c.Number}.ID() }

func checkpointInfos(checkpoints ...*pb.Checkpoint) (infos []CheckpointInfo) {
	word := func(name, prefix string) string {
		return strings.TrimSuffix(strings.ToLower(strings.TrimPrefix(name, prefix)), "unspecified")
	}
	for _, c := range checkpoints {
		info := CheckpointInfo{
			Number:            int(c.GetNumber()),
			Name:              c.GetName(),
			Type:              CheckpointType(word(c.GetType().String(), typePrefix)),
			Trust:             Trust(word(c.GetState().String(), "CHECKPOINT_STATE_")),
			LastCompletedStep: c.GetLastCompletedStep(),
			Version:           c.GetVersion(),
			Evidence:          c.GetEvidence(),
			Rewinds:           int(c.GetRewinds()),
			Damage:            c.GetDamage(),
		}
		if c.GetCreateTime() != nil {
			info.Time = c.GetCreateTime().AsTime()
		}
		infos = append(infos, info)
	}
	return infos
}

// Save says what [Client.SaveCheckpoint] records with a state. No field is required.
type Save struct {
	// LastCompletedStep is the agent's own name for the last thing that is done.
	LastCompletedStep string
	// Name is for a plan or an audit to refer to. The default is "checkpoint".
	Name string
	// Version is that of the agent's code.
	Version  string
	Evidence map[string]string
	// ValidFor is as the option of that name. Zero is for ever.
	ValidFor time.Duration
	// IfNewest, if set, gives [ErrConflict] unless the newest checkpoint has this
	// number, or with 0 unless there is none. It keeps two agents off one job.
	IfNewest *int
	// Complete also ends the workflow, with the state as its result.
	Complete bool
}

// SaveCheckpoint saves the state of an agent that replays nothing and only wants to
// pick up where it left off. It creates the workflow if need be, and returns once the
// state is on disk. Inside a workflow, use [Checkpoint].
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
	err := checked(cmp.Or(limit.ID("workflow ID", workflowID, limit.WorkflowID), limit.Text("Name", s.Name, limit.Name), limit.Text("Version", s.Version, limit.Name),
		limit.Text("LastCompletedStep", s.LastCompletedStep, limit.StepID), limit.EvidenceSet(req.GetEvidence())))
	if err == nil {
		req.State, err = c.sendAny(ctx, workflowID, "the state", state)
	}
	if err != nil {
		return CheckpointInfo{}, err
	}
	reply, err := c.call(ctx, &pb.Call{Request: &pb.Call_SaveCheckpoint{SaveCheckpoint: req}})
	return checkpointInfos(reply.GetSaveCheckpoint().GetCheckpoint())[0], err
}

// Loaded is a state to go on from.
type Loaded[T any] struct {
	State T
	CheckpointInfo
	// Skipped are the newer checkpoints that were damaged, rejected or stale.
	Skipped []CheckpointInfo
	// UncertainSteps may or may not have had their effect. Settle them before going on.
	UncertainSteps []string
	// Notes are those of the rewinds to the checkpoint.
	Notes []string
	// ChangedDirectories are the checkpoint's workspaces whose files on this machine
	// are not the ones that were saved with State, or could not be compared.
	ChangedDirectories []string
}

// LoadCheckpoint returns a workflow's newest checkpoint that is not damaged, rejected
// or stale, and logs any that it passes over. It changes no file, and logs any directory that
// has changed since. The error matches [ErrNotFound] only if there is no checkpoint at all,
// which is when an agent should start afresh.
func LoadCheckpoint[T any](ctx context.Context, c *Client, workflowID string) (loaded Loaded[T], err error) {
	if err := cmp.Or(checkType("the state", reflect.TypeFor[T]()), checked(limit.ID("workflow ID", workflowID, limit.WorkflowID))); err != nil {
		return loaded, err
	}
	reply, err := c.call(ctx, &pb.Call{Request: &pb.Call_LoadCheckpoint{LoadCheckpoint: &pb.LoadCheckpointRequest{WorkflowId: workflowID}}})
	if err != nil {
		return loaded, err
	}
	resp := reply.GetLoadCheckpoint()
	c.reportSkipped(workflowID, resp)
	v, err := c.fetch(ctx, workflowID, resp.GetState())
	if err != nil {
		return loaded, err
	}
	loaded.State, err = decode[T](v)
	if err != nil {
		return loaded, refused(refusal.New(pb.Reason_REASON_MISMATCH, "checkpoint %d of workflow %q: %v", resp.GetCheckpoint().GetNumber(), workflowID, err))
	}
	loaded.CheckpointInfo = checkpointInfos(resp.GetCheckpoint())[0]
	loaded.Skipped = checkpointInfos(resp.GetSkipped()...)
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
			c.log.Warn("the files are not those of the loaded checkpoint", "workflow", workflowID, "checkpoint", loaded.GetNumber(), "directory", dir, "reason", difference)
		}
	}
	return changed, nil
}

func (c *Client) reportSkipped(workflowID string, loaded *pb.LoadCheckpointResponse) {
	for _, skipped := range checkpointInfos(loaded.GetSkipped()...) {
		c.log.Warn("passing over a checkpoint", "workflow", workflowID, "checkpoint", skipped.Number, "reason", cmp.Or(skipped.Damage, string(skipped.Trust)))
	}
}
