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

// Trusted tells [Rewind] to go back to the newest checkpoint that can be trusted. That checkpoint
// is not damaged, stale or rejected. If it is planned or has an [Audit], it is also verified. The
// checkpoint before the first turn of a [Loop] claims no work, so it needs no audit.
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

// Keep tells [Rewind] to keep the effects of the steps with these IDs. The next step with the same
// name and [Input] as a kept step reuses its result, whatever its scope or number. If the kept step
// had no Input, the workflow parks for a person when it reaches that ID again.
func Keep(steps ...string) RewindOption {
	return func(s *rewindSettings) { s.keep = append(s.keep, steps...) }
}

// Redo tells [Rewind] to forget the effects of the steps with these IDs. If the code calls such a
// step again, the effect happens a second time, under a new idempotency key.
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

// Rewind takes the workflow back to a checkpoint, which is given as a [Mark.ID], a name or
// [Trusted]. Rewind never returns nil. The workflow function should return its error.
//
// If the error matches [ErrRewound], the rewind goes ahead. Running bodies are canceled and
// awaited. The steps that ended after the checkpoint are set aside, and [Execute] calls the
// function again. The checkpoint then returns note in [Mark.Notes]. The first 16 KiB of a note are
// kept.
//
// Only the environments that this very checkpoint saved go back. If it has no [Workspace], files
// stay as they are. Spending is never rewound.
//
// Any other error means that the rewind was refused, and the workflow may go on. The refusal is
// recorded as the error of a step named "rewind". These refusals have sentinels:
//
// [ErrEffects]: a guarded step, a child or a write to memory has had its effect since the
// checkpoint. A rewind cannot undo those, so [Keep] or [Redo] must say what becomes of each.
//
// [ErrUnsettled]: a step is uncertain, or Rewind was called inside a guarded body, or a guarded
// body in another goroutine did not end within a minute.
//
// [ErrRewindLimit]: the workflow has already gone back to the checkpoint [MaxRewinds] times.
func Rewind(ctx context.Context, checkpoint, note string, opts ...RewindOption) error {
	var s rewindSettings
	for _, opt := range opts {
		opt(&s)
	}
	for _, id := range slices.Concat([]string{checkpoint}, s.keep, s.redo) {
		if err := limit.ID("a checkpoint or step of a rewind", id, limit.StepID); err != nil {
			return checked(err)
		}
	}
	request := func(x *execution, terms *pb.RewindTerms) *pb.RewindRequest {
		terms.Effects = &pb.EffectChoices{Keep: s.keep, Redo: s.redo, Others: s.others}
		return &pb.RewindRequest{Lease: x.lease, Terms: terms, MaxRewinds: s.most}
	}
	// The step is only a dry run. The rewind itself comes after the workflow function has returned.
	number, err := runQuery(ctx, "rewind", func(ctx context.Context, x *execution) (uint32, error) {
		cut, err := x.dryRunRewind(ctx, request(x, &pb.RewindTerms{Checkpoint: checkpoint, DryRun: true}))
		if cut.GetObstacle() != pb.Obstacle_OBSTACLE_UNSPECIFIED {
			err = NewError(obstacleCodes[cut.GetObstacle()], cut.GetMessage(), undecided(cut))
		} else if left := cut.GetEnvironmentsLeft(); len(left) > 0 {
			x.c.log.Warn("the rewind leaves environments as they are",
				"workflow", x.id, "checkpoint", cut.GetCheckpoint().GetNumber(), "environments", left)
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

// dryRunRewind asks what a rewind would do. While effects that are under way obstruct the rewind,
// it waits and asks again. It does not cancel those effects, since that would leave them uncertain.
func (x *execution) dryRunRewind(ctx context.Context, dryRun *pb.RewindRequest) (*pb.Cut, error) {
	deadline := time.Now().Add(effectTimeout)
	for {
		reply, err := x.call(ctx, &pb.Call{Request: &pb.Call_Rewind{Rewind: dryRun}})
		cut := reply.GetRewind().GetCut()
		wontEnd := slices.ContainsFunc(cut.GetEffects(), func(e *pb.Effect) bool {
			state := e.GetStep().GetState()
			underWay := state == pb.StepState_STEP_STATE_RUNNING || state == pb.StepState_STEP_STATE_WAITING
			enclosesCaller := strings.HasPrefix(Step(ctx).ID, e.GetStep().GetStepId()+"/")
			return e.GetUnsettled() && (!underWay || enclosesCaller)
		})
		if cut.GetObstacle() != pb.Obstacle_OBSTACLE_UNSETTLED || wontEnd || time.Now().After(deadline) {
			return cut, err
		}
		slept := sleep(ctx, pollDelay)
		if err := cmp.Or(slept, x.halted()); err != nil {
			return nil, err
		}
	}
}

// undecided returns the IDs of the effects that obstruct a rewind, as many as fit in the details of
// an error.
func undecided(cut *pb.Cut) (ids []string) {
	size := 0
	for _, effect := range cut.GetEffects() {
		id := effect.GetStep().GetStepId()
		size += len(id)
		obstructs := effect.GetUnsettled() || effect.GetChoice() == pb.EffectChoice_EFFECT_CHOICE_UNSPECIFIED
		if obstructs && size < limit.ErrorDetails/4 {
			ids = append(ids, id)
		}
	}
	return ids
}

// Effects takes an error that matches [ErrEffects], and returns the IDs of the steps that need
// [Keep] or [Redo]. It returns the first 100 at most.
func Effects(err error) (steps []string) {
	if failed, ok := errors.AsType[*StepError](err); ok && failed.Code == codeEffects {
		_ = json.Unmarshal(failed.Details, &steps) // If this fails, the error's message still names them.
	}
	return steps
}

// rewind carries out the rewind that the workflow function asked for, now that no body is running.
// It returns nil if the function asked for none.
func (x *execution) rewind() error {
	x.mu.Lock()
	req, halt := x.rewinding, x.halting
	x.mu.Unlock()
	if req == nil {
		return nil
	}
	_, err := withGrace(x.caller, 0, func(ctx context.Context) (*pb.Reply, error) {
		return x.call(ctx, &pb.Call{Request: &pb.Call_Rewind{Rewind: req}})
	})
	if err != nil {
		x.release(err)
		return err
	}
	return halt
}

// inspecting is the option for a step that only looks. It may run although the newest checkpoint is rejected or stale.
func inspecting(s *stepSettings) {
	s.inspect = true
	s.interchangeable = true
}

// runQuery is Run for a step whose body queries the sidecar. If the query fails because of the
// execution or the journal, that is a halt and is not recorded.
func runQuery[T any](ctx context.Context, step string, query func(context.Context, *execution) (T, error), opts ...StepOption) (T, error) {
	return Run(ctx, step, func(ctx context.Context) (T, error) {
		x := positionOf(ctx).frame.x
		answer, err := query(ctx, x)
		if err != nil && ctx.Err() == nil && !isAnswer(err) {
			err = x.halt(err)
		}
		return answer, err
	}, append(opts, builtin)...)
}

// isAnswer reports whether an error is the sidecar's answer to a query, and so should be recorded.
func isAnswer(err error) bool {
	_, isObstacle := errors.AsType[*codedError](err)
	r, isRefusal := errors.AsType[refusedError](err)
	wrongState := isRefusal && r.refusal.Reason == pb.Reason_REASON_WRONG_STATE
	return isObstacle || wrongState || errors.Is(err, ErrInvalid) || errors.Is(err, ErrNotFound)
}

// Checkpoints lists the checkpoints that the workflow could be rewound to, newest first. It returns
// at most 100, and none that a rewind has set aside. It is a step named "checkpoints".
func Checkpoints(ctx context.Context) ([]CheckpointInfo, error) {
	return runQuery(ctx, "checkpoints", func(ctx context.Context, x *execution) (found []CheckpointInfo, _ error) {
		const most = 100
		req := &pb.ListCheckpointsRequest{WorkflowId: x.id}
		for {
			req.PageSize = uint32(most - len(found))
			page, err := unary(ctx, x.c, x.c.operator().ListCheckpoints, req)
			found = append(found, checkpointInfos(page.GetCheckpoints())...)
			req.PageToken = page.GetNextPageToken()
			if req.GetPageToken() == "" || len(found) == most {
				return found, err
			}
		}
	}, inspecting)
}
