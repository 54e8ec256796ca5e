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
	// errRaceLost is the cause of a losing branch's context. Under it a step is
	// still replayed, since it may have ended first, but none begins.
	errRaceLost = fmt.Errorf("%w: another branch won the race", context.Canceled)
	// errRaceOff is the cause if the first branch to end was interrupted. The race
	// then has no record that would clear up, so each branch withdraws its own waits.
	errRaceOff = fmt.Errorf("%w: another branch of the race was interrupted", context.Canceled)
	// errUnrecorded is what a look at a step with no outcome gives.
	errUnrecorded = errors.New("the step has no outcome")
)

// A branch is one function of a race.
type branch struct {
	// last is the sequence number of the latest outcome that it has used.
	last atomic.Uint64
	// wasInterrupted is set if one of its steps was interrupted.
	wasInterrupted atomic.Bool
}

func (b *branch) noteSequence(sequence uint64) {
	for b != nil {
		if last := b.last.Load(); sequence <= last || b.last.CompareAndSwap(last, sequence) {
			return
		}
	}
}

type raceRecord[T any] struct {
	Winner int `json:"winner"`
	Result T   `json:"result"`
}

// Race runs the branches at once, and returns the index and result of the first
// to end. It is a step: a replay gets the same winner and runs no branch. If the
// first ends with an error, that is the race's error and the index is -1.
//
// Each branch has the scope step/0, step/1 and so on, and may run steps and waits.
// The losers' contexts are canceled and Race waits for them. Their waits are
// withdrawn, and a signal that one had only just taken returns to the queue. A
// guarded body is left to finish, so that it is not uncertain.
func Race[T any](ctx context.Context, step string, branches ...func(context.Context) (T, error)) (winner int, result T, err error) {
	if err := checkType("the result of a race", reflect.TypeFor[T]()); err != nil || len(branches) == 0 {
		return -1, result, cmp.Or(err, invalid("race %q has no branch", step))
	}
	s, err := newStep(ctx, step, &stepSettings{input: new(any(map[string]int{"race": len(branches)})), fansOut: true}, nil)
	if err != nil {
		return -1, result, err
	}
	defer s.leave()

	o, unrecorded, err := s.peekOutcome(ctx)
	if unrecorded {
		s.x.addActive(-1) // a race has no body of its own to keep a workflow loaded
		first, wonAt, failed := runBranches(ctx, s, branches)
		s.x.addActive(+1)
		if isInterruption(failed) && s.x.halted() == nil && s.frame.draining() == nil {
			s.frame.branch.noteInterrupted()
			return -1, result, failed
		}
		if wonAt != 0 && !wasCutOff(failed) { // the winner may hold a signal, so it stands even if the caller gives up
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

// runBranches returns what the winner did, and the sequence number of its last
// outcome, or 0 if it had none or was interrupted.
func runBranches[T any](ctx context.Context, race *step, fns []func(context.Context) (T, error)) (_ raceRecord[T], wonAt uint64, _ error) {
	tasks := race.x.newTasks(ctx, len(fns))
	for _, task := range tasks {
		defer task.end() // the winner's keeps the workflow loaded while the losers stop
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
				cause = nil // a drain lets the bodies in other branches finish
			} else if isInterruption(errs[i]) {
				cause = errRaceOff
			}
		})
	}
	g.wait()

	// Several may have ended while the workflow was away. The history has their order.
	winner := int(first.Load())
	whole := func(i int) bool {
		return branches[i].last.Load() != 0 && !branches[i].wasInterrupted.Load() && !errors.Is(errs[i], context.Canceled)
	}
	for i := range branches {
		if whole(i) && (branches[i].last.Load() < branches[winner].last.Load() || isInterruption(errs[winner])) {
			winner = i
		}
	}
	if whole(winner) {
		wonAt = branches[winner].last.Load()
	}
	return raceRecord[T]{winner, results[winner]}, wonAt, errs[winner]
}

// lostRace reports whether ctx is done only because its branch has lost.
func (s *step) lostRace(ctx context.Context) bool {
	return s.frame.branch != nil && errors.Is(context.Cause(ctx), errRaceLost) && s.x.ctx.Err() == nil
}

// despiteCutOff calls try, which is about a checkpoint. If the workflow's own context cuts
// that off, it calls it again, since a checkpoint has no other outcome. If a lost race does,
// it calls it again to replay only, since the branch may have ended first.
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

// shield returns a context for guarded code, which a lost race does not cancel.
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
