package client

import (
	"context"
	"reflect"
	"slices"
	"strconv"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Loop calls turn until turn returns done, and returns the last state. It saves a checkpoint with
// the given name before the first turn and after each turn.
//
// A resumed workflow goes on from the newest checkpoint, and does not replay the turns before it.
// Everything that one turn passes to the next must therefore be in S. Like a step's result, the
// state passes through its recorded form. If the newest checkpoint is damaged, Loop logs that and
// replays from an earlier one.
//
// Turn n has the scope name/n, counted from 1. An error from turn ends the loop, and is returned as
// it is. The options apply to every checkpoint, except that the one before the first turn has no
// [Audit].
//
// A turn must run its steps with the context that it is given, and should wait for the goroutines
// that it starts. When turn returns, Loop waits for any of its steps that is still running, and
// withdraws any of its waits.
func Loop[S any](
	ctx context.Context,
	name string,
	initial S,
	turn func(context.Context, S) (next S, done bool, err error),
	opts ...CheckpointOption,
) (S, error) {
	var none S
	settings, err := newCheckpointSettings(ctx, name, reflect.TypeFor[S](), opts)
	if err != nil {
		return none, err
	}
	s, err := newStep(ctx, name, &stepSettings{}, nil)
	if err != nil {
		return none, err
	}
	defer s.leave()
	var at *pb.Turn
	var encoded *value
	err = s.despiteCutOff(ctx, func(ctx context.Context) (err error) {
		at, encoded, err = s.newestTurn(ctx)
		return err
	})
	if err != nil {
		return none, s.unresolved(ctx, err)
	}

	state := initial
	for {
		turnStep := s.substep(strconv.FormatUint(at.GetNumber(), 10), &stepSettings{})
		c := &checkpoint{step: turnStep, checkpointSettings: settings, name: name, turn: at}
		if encoded != nil { // The loop resumes from this checkpoint.
			c.state = *encoded
			encoded = nil
		} else {
			var failure *pb.Error
			c.state, failure = encode(state)
			if failure != nil {
				return none, invalid("turn %d of loop %q cannot be saved: %s", at.GetNumber(), s.id, failure.GetMessage())
			}
		}
		state, err = decode[S](c.state)
		if err != nil {
			return none, c.unresolved(ctx, s.x.mismatch(c.id, err))
		}
		mark, err := c.saveOrReplay(ctx)
		if err != nil {
			return none, err
		}
		if at.GetLast() {
			return state, nil
		}

		at = &pb.Turn{LoopId: s.id, Number: at.GetNumber() + 1}
		withNotes := context.WithValue(ctx, notesKey{}, mark.Notes)
		s.runTurn(withNotes, at, func(ctx context.Context) {
			state, at.Last, err = turn(ctx, state)
		})
		if err != nil {
			return none, err
		}
	}
}

// newestTurn returns the turn that a loop resumes after, with its state. For a
// loop with nothing to resume from, that is turn 0 with no state.
func (s *step) newestTurn(ctx context.Context) (*pb.Turn, *value, error) {
	first := &pb.Turn{LoopId: s.id}
	if err := s.stopped(ctx); err != nil || !s.x.resumed {
		return first, nil, err
	}
	req := &pb.LoadCheckpointRequest{WorkflowId: s.x.id, LoopId: s.id}
	reply, err := s.x.c.call(ctx, &pb.Call{Request: &pb.Call_LoadCheckpoint{LoadCheckpoint: req}})
	loaded := reply.GetLoadCheckpoint()
	s.x.c.reportSkipped(s.x.id, loaded)
	if loaded.GetCheckpoint() == nil {
		return first, nil, err
	}
	if err := s.x.checkSkipped(ctx, loaded.GetResumedFrom()); err != nil {
		return nil, nil, err
	}
	state, err := s.x.c.fetchBase(ctx, s.x.id, loaded.GetState())
	return loaded.GetCheckpoint().GetTurn(), &state, err
}

// runTurn runs one turn. Each turn has a frame of its own, so that a long loop keeps no memory of
// earlier turns.
func (s *step) runTurn(ctx context.Context, turn *pb.Turn, run func(context.Context)) {
	s.x.addActive(-1) // A loop has no body of its own, so it must not keep the workflow loaded.
	defer s.x.addActive(+1)
	f := &frame{x: s.x, parent: s.frame.parent, outer: s.frame, loop: s.id, branch: s.frame.branch, managed: s.frame.managed}
	inside := s.position.child(f, s.id+"/"+strconv.FormatUint(turn.GetNumber(), 10)+"/")
	inside.goroutines.owner = s.position.goroutines.owner
	run(inside.in(ctx))
	s.x.endAwaitsIn(f)
	s.closeFrame(f)
}

type notesKey struct{}

// Notes is for use in a turn of a [Loop]. It returns the notes given to each [Rewind] to the
// checkpoint that the turn began from, oldest first.
func Notes(ctx context.Context) []string {
	notes, _ := ctx.Value(notesKey{}).([]string)
	return slices.Clone(notes)
}
