package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// Trusted names, to [Rewind], the newest checkpoint that is whole, fresh and not
// rejected, and verified if it is planned or has an [Audit]. The one before the first
// turn of a [Loop] claims no work, and needs no audit.
const Trusted = limit.Trusted

// effectTimeout is how long Rewind waits for effects that are under way.
const effectTimeout = time.Minute

// A RewindOption adjusts [Rewind].
type RewindOption func(*rewindSettings)

type rewindSettings struct {
	keep, redo []string
	others     pb.EffectChoice
	most       uint32
}

// Keep keeps the effects of the steps with these IDs. A kept effect answers one
// later step of the same name and [Input], whatever its scope or number. If it had
// no Input, reaching its ID again parks the workflow for a person.
func Keep(steps ...string) RewindOption {
	return func(s *rewindSettings) { s.keep = append(s.keep, steps...) }
}

// Redo forgets the effects of the steps with these IDs, so that a step that asks for
// one has it a second time, under a new idempotency key.
func Redo(steps ...string) RewindOption {
	return func(s *rewindSettings) { s.redo = append(s.redo, steps...) }
}

// KeepEffects is [Keep] for every effect that no option names.
func KeepEffects() RewindOption {
	return func(s *rewindSettings) { s.others = pb.EffectChoice_EFFECT_CHOICE_KEEP }
}

// RedoEffects is [Redo] for every effect that no option names.
func RedoEffects() RewindOption {
	return func(s *rewindSettings) { s.others = pb.EffectChoice_EFFECT_CHOICE_REDO }
}

// MaxRewinds sets how often the workflow may go back to the checkpoint. The default
// is 3, and the least is 1.
func MaxRewinds(n int) RewindOption { return func(s *rewindSettings) { s.most = count(n) } }

var obstacleCodes = map[pb.Obstacle]string{
	pb.Obstacle_OBSTACLE_EFFECTS:   codeEffects,
	pb.Obstacle_OBSTACLE_UNSETTLED: codeUnsettled,
	pb.Obstacle_OBSTACLE_LIMIT:     codeRewindLimit,
}

// Rewind takes the workflow back to a checkpoint: a [Mark.ID], a name, or [Trusted].
// It never returns nil, and the workflow function should return its error.
//
// If that matches [ErrRewound], running bodies are canceled and awaited, what ended
// after the checkpoint is set aside, and [Execute] calls the function again. The
// checkpoint then returns note, of which the first 16 KiB are kept, in [Mark.Notes].
// Spending is never rewound, and only the environments that this very checkpoint saved
// go back: files stay as they are if it has no [Workspace].
//
// Otherwise the rewind was refused, the workflow may go on, and the error is the
// recorded one of a step named "rewind". A rewind undoes no guarded step, child or
// write to memory: until an option says what becomes of each, the error matches
// [ErrEffects]. Past [MaxRewinds] it matches [ErrRewindLimit]. It gives a guarded body
// in another goroutine a minute to end, and matches [ErrUnsettled] if that does not, if
// it is called inside one, or if a step is uncertain.
func Rewind(ctx context.Context, checkpoint, note string, opts ...RewindOption) error {
	var s rewindSettings
	for _, opt := range opts {
		opt(&s)
	}
	for _, id := range append(append([]string{checkpoint}, s.keep...), s.redo...) {
		if err := limit.ID("a checkpoint or step of a rewind", id, limit.StepID); err != nil {
			return checked(err)
		}
	}
	request := func(x *execution, terms *pb.RewindTerms) *pb.RewindRequest {
		terms.Effects = &pb.EffectChoices{Keep: s.keep, Redo: s.redo, Others: s.others}
		return &pb.RewindRequest{Lease: x.lease, Terms: terms, MaxRewinds: s.most}
	}
	number, err := runQuery(ctx, "rewind", func(ctx context.Context, x *execution) (uint32, error) {
		cut, err := x.dryRunRewind(ctx, request(x, &pb.RewindTerms{Checkpoint: checkpoint, DryRun: true}))
		if cut.GetObstacle() != pb.Obstacle_OBSTACLE_UNSPECIFIED {
			err = NewError(obstacleCodes[cut.GetObstacle()], cut.GetMessage(), undecided(cut))
		} else if left := cut.GetEnvironmentsLeft(); len(left) > 0 {
			x.c.log.Warn("the rewind leaves environments as they are", "workflow", x.id, "checkpoint", cut.GetCheckpoint().GetNumber(), "environments", left)
		}
		return cut.GetCheckpoint().GetNumber(), err
	}, inspecting)
	if err != nil {
		return err
	}

	p := positionOf(ctx)
	x := p.frame.x
	halt := fmt.Errorf("%w to checkpoint %d", ErrRewound, number)
	x.mu.Lock()
	if x.halting == nil {
		terms := &pb.RewindTerms{Checkpoint: strconv.Itoa(int(number)), Note: limit.Clip(note, limit.ErrorMessage), RequestId: rand.Text()}
		x.halting = halt
		x.rewinding = request(x, terms)
	}
	x.mu.Unlock()
	p.frame.halted.Store(true)
	return x.halt(halt)
}

// dryRunRewind makes a dry run, and again while effects that are under way obstruct it.
// They are not canceled, since that would leave them uncertain.
func (x *execution) dryRunRewind(ctx context.Context, dryRun *pb.RewindRequest) (*pb.Cut, error) {
	for deadline := time.Now().Add(effectTimeout); ; {
		reply, err := x.c.call(ctx, &pb.Call{Request: &pb.Call_Rewind{Rewind: dryRun}})
		cut := reply.GetRewind().GetCut()
		hopeless := slices.ContainsFunc(cut.GetEffects(), func(e *pb.Effect) bool {
			state := e.GetStep().GetState()
			underWay := state == pb.StepState_STEP_STATE_RUNNING || state == pb.StepState_STEP_STATE_WAITING
			return e.GetUnsettled() && (!underWay || strings.HasPrefix(Step(ctx).ID, e.GetStep().GetStepId()+"/"))
		})
		if cut.GetObstacle() != pb.Obstacle_OBSTACLE_UNSETTLED || hopeless || time.Now().After(deadline) {
			return cut, err
		}
		if err := cmp.Or(sleep(ctx, pollDelay), x.halted()); err != nil {
			return nil, err
		}
	}
}

// undecided returns as many IDs as the details of an error have room for.
func undecided(cut *pb.Cut) (ids []string) {
	size := 0
	for _, effect := range cut.GetEffects() {
		id := effect.GetStep().GetStepId()
		size += len(id)
		if size < limit.ErrorDetails/4 && (effect.GetUnsettled() || effect.GetChoice() == pb.EffectChoice_EFFECT_CHOICE_UNSPECIFIED) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Effects returns the IDs of the steps that an error matching [ErrEffects] asks
// about: the first 100 at most.
func Effects(err error) (steps []string) {
	if failed, ok := errors.AsType[*StepError](err); ok && failed.Code == codeEffects {
		_ = json.Unmarshal(failed.Details, &steps) // the error has them in words
	}
	return steps
}

// rewind makes the rewind that the function asked for, now that no body is
// running. It returns nil if it asked for none.
func (x *execution) rewind() error {
	x.mu.Lock()
	req, halt := x.rewinding, x.halting
	x.mu.Unlock()
	if req == nil {
		return nil
	}
	_, err := withGrace(x.caller, 0, func(ctx context.Context) (*pb.Reply, error) {
		return x.c.call(ctx, &pb.Call{Request: &pb.Call_Rewind{Rewind: req}})
	})
	if err != nil {
		x.release(err)
		return err
	}
	return halt
}

// inspecting lets a step run although the newest checkpoint is in doubt.
func inspecting(s *stepSettings) {
	s.inspect = true
	s.interchangeable = true
}

// runQuery is Run for a question to the sidecar. Trouble with the execution or the
// journal is a halt, and not the answer.
func runQuery[T any](ctx context.Context, step string, question func(context.Context, *execution) (T, error), opts ...StepOption) (T, error) {
	return Run(ctx, step, func(ctx context.Context) (T, error) {
		x := positionOf(ctx).frame.x
		answer, err := question(ctx, x)
		if err != nil && ctx.Err() == nil && !isAnswer(err) {
			err = x.halt(err)
		}
		return answer, err
	}, append(opts, builtin)...)
}

// isAnswer reports whether an error is about the question, and so is fit to record.
func isAnswer(err error) bool {
	_, obstacle := errors.AsType[*codedError](err)
	r, _ := errors.AsType[refusedError](err)
	return obstacle || errors.Is(err, ErrInvalid) || errors.Is(err, ErrNotFound) || r.refusal != nil && r.refusal.Reason == pb.Reason_REASON_WRONG_STATE
}

// Checkpoints returns what the workflow could be rewound to: its 100 newest
// checkpoints that are not set aside, newest first. It is a step named "checkpoints".
func Checkpoints(ctx context.Context) ([]CheckpointInfo, error) {
	return runQuery(ctx, "checkpoints", func(ctx context.Context, x *execution) (found []CheckpointInfo, _ error) {
		const most = 100
		for req := (&pb.ListCheckpointsRequest{WorkflowId: x.id}); ; {
			req.PageSize = uint32(most - len(found))
			page, err := unary(ctx, x.c, x.c.operator().ListCheckpoints, req)
			found = append(found, checkpointInfos(page.GetCheckpoints()...)...)
			req.PageToken = page.GetNextPageToken()
			if req.GetPageToken() == "" || len(found) == most {
				return found, err
			}
		}
	}, inspecting)
}
