package client

import (
	"cmp"
	"context"
	"reflect"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// A Mark is a checkpoint that the workflow has passed.
type Mark struct {
	// Number counts from 1, and is never used again in the workflow.
	Number int
	Name   string
	// Notes are the notes given to each [Rewind] to this checkpoint, oldest first. They let
	// abandoned tries tell this one what went wrong.
	Notes []string
}

// ID identifies this very checkpoint to [Rewind]. Given the Name instead, Rewind picks the newest
// checkpoint of that name.
func (m Mark) ID() string { return strconv.Itoa(m.Number) }

// A CheckpointOption adjusts [Checkpoint] or [Loop].
type CheckpointOption func(*checkpointSettings)

type checkpointSettings struct {
	environments []environment
	evidence     map[string]string
	validFor     time.Duration
	audit        *auditor
	err          error
}

// Evidence records something that the workflow offers in support of a checkpoint. A string is
// recorded as it is, and any other v as JSON. Evidence verifies nothing: see [Audit].
func Evidence(key string, v any) CheckpointOption {
	return func(s *checkpointSettings) {
		text, ok := v.(string)
		if !ok {
			b, err := encodeJSON(v)
			text = string(b)
			if err != nil {
				s.err = invalid("the evidence %q cannot be encoded: %v", key, err)
			}
		}
		s.evidence[key] = limit.Clip(text, limit.Value)
	}
}

// ValidFor makes a checkpoint stale d after it was saved or last verified. A workflow that would
// resume from a stale checkpoint parks, until the checkpoint is verified or the workflow is
// rewound.
func ValidFor(d time.Duration) CheckpointOption {
	return func(s *checkpointSettings) { s.validFor = max(d, 1) }
}

// newCheckpointSettings applies and checks the options of a checkpoint whose state has the given type.
func newCheckpointSettings(ctx context.Context, name string, state reflect.Type, opts []CheckpointOption) (*checkpointSettings, error) {
	s := &checkpointSettings{evidence: map[string]string{}}
	for _, opt := range opts {
		opt(s)
	}
	p := positionOf(ctx)
	switch {
	case p != nil && p.frame.inBody():
		const format = "checkpoint %q is inside step %q, which a rewind could not enter halfway; save it between steps"
		return nil, invalid(format, name, p.frame.step.ID)
	case s.audit != nil && state != nil && !state.AssignableTo(s.audit.state):
		return nil, invalid("checkpoint %q has a state of type %v, but its Audit takes %v", name, state, s.audit.state)
	case s.validFor > century:
		return nil, invalid("checkpoint %q would be valid for more than a hundred years", name)
	}
	return s, cmp.Or(
		s.err,
		checkType("the state of checkpoint "+strconv.Quote(name), state),
		checked(limit.CheckpointName(name)),
		checked(limit.EvidenceSet(s.evidence)),
		checked(checkEnvironments(s.environments)),
	)
}

// Checkpoint saves state as a point that the workflow can be rewound to. With [Workspace] it saves
// a directory too. Checkpoint is a step, and is numbered like one if its name is used again. A
// replay gets the same Mark and saves nothing.
//
// After a [Rewind], the checkpoint's environments are restored when the code reaches the checkpoint
// again. No step begins before that.
func Checkpoint(ctx context.Context, name string, state any, opts ...CheckpointOption) (Mark, error) {
	settings, err := newCheckpointSettings(ctx, name, reflect.TypeOf(state), opts)
	if err != nil {
		return Mark{}, err
	}
	encoded, err := encodeAny("its state", state)
	if err != nil {
		return Mark{}, invalid("checkpoint %q cannot be saved: %v", name, err)
	}
	s, err := newStep(ctx, name, &stepSettings{}, nil)
	if err != nil {
		return Mark{}, err
	}
	defer s.leave()
	c := &checkpoint{step: s, checkpointSettings: settings, name: name, state: encoded}
	return c.saveOrReplay(ctx)
}

// A checkpoint is one call of Checkpoint, or the end of one turn of a Loop.
type checkpoint struct {
	*step
	*checkpointSettings
	name  string
	state value
	turn  *pb.Turn
	// replayed is set if a peek found the checkpoint on record. The recorded state may differ from
	// state.
	replayed bool
}

// saveOrReplay saves or replays the checkpoint, and then audits it.
func (c *checkpoint) saveOrReplay(ctx context.Context) (Mark, error) {
	var saved *pb.SaveCheckpointResponse
	err := c.despiteCutOff(ctx, func(ctx context.Context) error {
		err := c.whenRestored(ctx, func() (err error) {
			saved, err = c.save(ctx)
			return err
		})
		if err != nil {
			return err
		}
		return c.prepareEnvironments(ctx, saved)
	})
	if err != nil {
		return Mark{}, c.unresolved(ctx, err)
	}
	c.frame.branch.noteSequence(saved.GetCheckpoint().GetSequence())
	mark := Mark{Number: int(saved.GetCheckpoint().GetNumber()), Name: c.name, Notes: saved.GetNotes()}
	if damage := saved.GetCheckpoint().GetDamage(); damage != "" {
		c.x.c.log.Warn("replaying a damaged checkpoint, whose notes may be missing",
			"workflow", c.x.id, "checkpoint", mark.Number, "reason", damage)
	}
	if !c.audited() {
		return mark, nil
	}
	return mark, c.runAudit(ctx, saved.GetCheckpoint().GetNumber())
}

// audited reports whether an audit follows the checkpoint. None follows the one before a Loop's
// first turn.
func (c *checkpoint) audited() bool {
	return c.audit != nil && (c.turn == nil || c.turn.GetNumber() > 0)
}

// save records the checkpoint, or returns its record if it has one.
func (c *checkpoint) save(ctx context.Context) (*pb.SaveCheckpointResponse, error) {
	req := &pb.SaveCheckpointRequest{
		Lease:        c.x.lease,
		StepId:       c.id,
		ParentStepId: c.parent,
		Name:         c.name,
		Turn:         c.turn,
		Audited:      c.audited(),
	}
	send := func(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
		if err := c.stopped(ctx); err != nil {
			return nil, err
		}
		return c.x.call(ctx, call)
	}
	// A peek avoids snapshots and uploads for a checkpoint that is on record. It also tells an audit
	// whether it has to load the recorded state.
	auditNeedsRecord := c.audit != nil && c.turn == nil
	if c.peek || len(c.environments) > 0 || auditNeedsRecord || !c.x.progress.isLive() {
		peek := proto.CloneOf(req)
		peek.Peek = true
		reply, err := send(ctx, &pb.Call{Request: &pb.Call_SaveCheckpoint{SaveCheckpoint: peek}})
		found := reply.GetSaveCheckpoint()
		c.replayed = found.GetCheckpoint() != nil
		if err != nil || c.replayed {
			return found, err
		}
		if c.peek {
			return nil, errUnrecorded
		}
		c.x.progress.goLive()
		if err := c.x.checkAfterWaits(ctx); err != nil {
			return nil, err
		}
		req.Snapshots, err = c.snapshots(ctx, found.GetBases())
		if err != nil {
			return nil, err
		}
		req.SinceSequence = found.GetSequence()
	}
	req.Evidence = c.evidence
	req.ValidFor = optional(c.validFor)
	reply, err := c.x.c.callWith(ctx, c.x.id, &pb.Call{Request: &pb.Call_SaveCheckpoint{SaveCheckpoint: req}}, c.state, send)
	if err != nil {
		return nil, err
	}
	saved := reply.GetSaveCheckpoint()
	c.x.noteOutcome()
	if len(req.GetSnapshots()) > 0 {
		c.x.recheck.against.Store(c.directoriesIn(saved.GetCheckpoint()))
	}
	return saved, nil
}

// optional converts a duration for the API, in which zero is left unset.
func optional(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

// substep returns a step that belongs to s, under an ID that no name in the user's code can
// produce.
func (s *step) substep(id string, settings *stepSettings) *step {
	return &step{stepSettings: settings, x: s.x, position: s.position, frame: s.frame, id: s.id + "/" + id, parent: s.parent}
}
