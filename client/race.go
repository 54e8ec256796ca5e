package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"sync/atomic"

	"github.com/stepkeep/stepkeep/internal/deadline"
)

var (
	// errRaceLost is the cause of a losing branch's context. No step begins in that branch. Its
	// recorded steps are still replayed, since the log may show that it ended first.
	errRaceLost = fmt.Errorf("%w: another branch won the race", context.Canceled)
	// errRaceOff is the cause if the first branch to end was interrupted. The race is then not
	// recorded, so each branch has to withdraw its own waits.
	errRaceOff = fmt.Errorf("%w: another branch of the race was interrupted", context.Canceled)
	// errUnrecorded is the result of a peek at a step that has no outcome.
	errUnrecorded = errors.New("the step has no outcome")
)

// A branch is one function of a race.
type branch struct {
	// last is the sequence number of the latest outcome that the branch has been given.
	last atomic.Uint64
	// wasInterrupted is set if one of its steps was interrupted.
	wasInterrupted atomic.Bool
}

// noteSequence notes that the branch was given an outcome. Outside a race b is nil, and it does nothing.
func (b *branch) noteSequence(sequence uint64) {
	if b == nil {
		return
	}
	for {
		last := b.last.Load()
		if sequence <= last {
			return
		}
		if b.last.CompareAndSwap(last, sequence) {
			return
		}
	}
}

// A raceRecord is the recorded result of a race.
type raceRecord[T any] struct {
	Winner int `json:"winner"`
	Result T   `json:"result"`
}

// Race runs the branches concurrently, and returns the index and the result of the first to end. If
// that branch ends with an error, Race returns the error and the index -1. Race is a step: a replay
// gets the same winner and runs no branch.
//
// The branches have the scopes step/0, step/1 and so on, and may run steps and waits.
//
// Race cancels the contexts of the losing branches, and waits for them to return. Their waits are
// withdrawn. If a loser had only just taken a signal, that signal returns to the queue. A guarded
// body in a losing branch is not canceled, so that its step does not become uncertain.
func Race[T any](ctx context.Context, step string, branches ...func(context.Context) (T, error)) (winner int, result T, err error) {
	if err := checkType("the result of a race", reflect.TypeFor[T]()); err != nil || len(branches) == 0 {
		return -1, result, cmp.Or(err, invalid("race %q has no branch", step))
	}
	settings := &stepSettings{input: new(any(map[string]int{"race": len(branches)})), fansOut: true}
	s, err := newStep(ctx, step, settings, nil)
	if err != nil {
		return -1, result, err
	}
	defer s.leave()

	o, unrecorded, err := s.peekOutcome(ctx)
	if unrecorded {
		s.x.addActive(-1) // A race has no body of its own, so it must not keep the workflow loaded.
		first, wonAt, failed := runBranches(ctx, s, branches)
		s.x.addActive(+1)
		if isInterruption(failed) && s.x.halted() == nil && s.frame.draining() == nil {
			s.frame.branch.noteInterrupted()
			return -1, result, failed
		}
		// The winner may have taken a signal, so the race is recorded even if the caller has given up.
		if wonAt != 0 && !wasCutOff(failed) {
			var stop func()
			ctx, stop = s.x.detach(ctx)
			defer stop()
		}
		s.raceWinner = strconv.Itoa(first.Winner)
		s.body = func(context.Context) (outcome, error) { return resultOf(first), failed }
		o, err = s.resolve(ctx)
		s.wonAt = wonAt
	}
	won := raceRecord[T]{Winner: -1}
	err = s.deliver(ctx, o, err, func(v value) error {
		decoded, err := decode[raceRecord[T]](v)
		if err == nil {
			won = decoded
		}
		return err
	})
	return won.Winner, won.Result, err
}

func (b *branch) noteInterrupted() {
	if b != nil {
		b.wasInterrupted.Store(true)
	}
}

// runBranches runs the branches and returns what the winner returned. wonAt is the sequence number
// of the winner's last outcome. It is 0 if the winner had none, or was interrupted.
func runBranches[T any](ctx context.Context, race *step, fns []func(context.Context) (T, error)) (_ raceRecord[T], wonAt uint64, _ error) {
	tasks := race.x.newTasks(ctx, len(fns))
	for _, task := range tasks {
		defer task.end() // The winner's task keeps the workflow loaded while the losers stop.
	}
	racing, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	ctx = deadline.Managed(racing, ctx)
	branches := make([]branch, len(fns))
	results := make([]T, len(fns))
	errs := make([]error, len(fns))
	var first atomic.Int64
	first.Store(-1)
	var g group
	for i, fn := range fns {
		f := race.childFrame(&branches[i])
		g.start(func() {
			defer race.closeFrame(f)
			cause := errRaceLost
			defer func() {
				if cause != nil {
					lose(cause)
				}
			}()
			scope := race.position.child(f, race.id+"/"+strconv.Itoa(i)+"/")
			scope.task = tasks[i]
			results[i], errs[i] = fn(scope.in(ctx))
			first.CompareAndSwap(-1, int64(i))
			if branches[i].wasInterrupted.Load() && f.draining() != nil {
				cause = nil // A drain lets the bodies in the other branches finish.
			} else if isInterruption(errs[i]) {
				cause = errRaceOff
			}
		})
	}
	g.wait()

	// Several branches may have ended while the workflow was unloaded. The log says which ended
	// first.
	winner := int(first.Load())
	ranToEnd := func(i int) bool {
		return branches[i].last.Load() != 0 && !branches[i].wasInterrupted.Load() && !errors.Is(errs[i], context.Canceled)
	}
	for i := range branches {
		endedEarlier := branches[i].last.Load() < branches[winner].last.Load()
		if ranToEnd(i) && (endedEarlier || isInterruption(errs[winner])) {
			winner = i
		}
	}
	if ranToEnd(winner) {
		wonAt = branches[winner].last.Load()
	}
	return raceRecord[T]{Winner: winner, Result: results[winner]}, wonAt, errs[winner]
}

// lostRace reports whether ctx is done only because its branch has lost.
func (s *step) lostRace(ctx context.Context) bool {
	return s.frame.branch != nil && errors.Is(context.Cause(ctx), errRaceLost) && s.x.ctx.Err() == nil
}

// despiteCutOff calls try, which saves or loads a checkpoint. A checkpoint cannot have a cut-off as
// its outcome. So if the workflow's own code ends ctx, try is called again with a detached context.
// If a lost race ends ctx, try is called again only to replay, since the branch may have ended
// first.
func (s *step) despiteCutOff(ctx context.Context, try func(context.Context) error) error {
	err := try(ctx)
	if !endedBy(ctx, err) || !s.lostRace(ctx) && !s.isCutOff(ctx) {
		return err
	}
	detached, stop := s.x.detach(ctx)
	defer stop()
	s.peek = s.lostRace(ctx)
	err = try(detached)
	if errors.Is(err, errUnrecorded) {
		return ctx.Err()
	}
	return err
}

// shield returns the context for a guarded step's body or Reconcile function. A lost race does not
// cancel that context. The caller must call the returned function.
func (s *step) shield(ctx context.Context) (context.Context, func()) {
	if !s.guarded || s.frame.branch == nil {
		return ctx, func() {}
	}
	shielded, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stopOwn := context.AfterFunc(ctx, func() {
		if cause := context.Cause(ctx); !errors.Is(cause, errRaceLost) && !errors.Is(cause, errRaceOff) {
			cancel(cause)
		}
	})
	stopAll := context.AfterFunc(s.x.ctx, func() { cancel(context.Cause(s.x.ctx)) })
	return shielded, func() {
		stopOwn()
		stopAll()
		cancel(nil)
	}
}
