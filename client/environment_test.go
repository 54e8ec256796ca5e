package client_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

const environment = pb.ParkReason_PARK_REASON_ENVIRONMENT

// A folder is a directory with no subdirectory.
type folder struct {
	t    *testing.T
	path string
}

type files = map[string]string

func newFolder(t *testing.T, content files) folder {
	d := folder{t, t.TempDir()}
	must(t, d.write(content))
	return d
}

func (d folder) write(content files) (err error) {
	for name, text := range content {
		err = errors.Join(err, os.WriteFile(filepath.Join(d.path, name), []byte(text), 0o600))
	}
	return err
}

// editing returns code that writes files in a step.
func (d folder) editing(content files) func(context.Context) error {
	return func(ctx context.Context) error {
		return client.Do(ctx, "edit", func(context.Context) error { return d.write(content) })
	}
}

func (d folder) holds(want files) {
	d.t.Helper()
	entries, err := os.ReadDir(d.path)
	ok(d.t, err)
	got := files{}
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(d.path, entry.Name()))
		ok(d.t, err)
		got[entry.Name()] = string(text)
	}
	equal(d.t, "the directory", got, want)
}

// seeing returns code that checks the files in a step.
func (d folder) seeing(want files) func(context.Context) error {
	return func(ctx context.Context) error {
		return client.Do(ctx, "look", func(context.Context) error {
			d.holds(want)
			return nil
		})
	}
}

func (d folder) saved() []client.CheckpointOption {
	return []client.CheckpointOption{client.Workspace(d.path)}
}

func including(db *database) []client.CheckpointOption {
	return []client.CheckpointOption{client.Include("db", db)}
}

func (f *fixture) restore() *pb.Restore {
	resp, err := f.Operator().GetRestore(f.t.Context(), &pb.GetRestoreRequest{WorkflowId: id})
	ok(f.t, err)
	return resp.GetRestore()
}

func TestARewindRestoresEveryEnvironmentOnce(t *testing.T) {
	f := start(t)
	code, data, db := newFolder(t, files{"a": "1"}), newFolder(t, files{"b": "1"}), &database{rows: "1"}
	workflow := tries(slices.Concat(code.saved(), data.saved(), including(db)), thenBack(func(context.Context) error {
		db.rows = "2"
		return errors.Join(code.write(files{"a": "2", ".env": "secret"}), data.write(files{"c": "2"}))
	}), func(ctx context.Context) error {
		ok(t, code.seeing(files{"a": "1", ".env": "secret"})(ctx))
		ok(t, code.editing(files{"a": "3"})(ctx))
		return client.Sleep(ctx, "nap", day)
	})
	f.dieWaiting(workflow, "nap")
	f.Skip(day)
	must(t, f.execute(workflow))
	code.holds(files{"a": "3", ".env": "secret"})
	data.holds(files{"b": "1"})
	equal(t, "the database", db.rows, "1")
	db.restores.want(t, 1)
	equal(t, "the count of undo snapshots", len(f.restore().GetSaved()), 2)
}

func TestARestoreIsFinishedByTheNextExecutionWhereverOneDies(t *testing.T) {
	var opens counter
	for name, fatal := range map[string]func(*pb.Call) bool{
		"before it begins":      func(c *pb.Call) bool { return c.GetOpenWorkflow() != nil && opens.Add(1) == 2 },
		"before its undo":       func(c *pb.Call) bool { return c.GetRecordRestore().GetSaved() != nil },
		"before it is recorded": func(c *pb.Call) bool { return c.GetRecordRestore().GetRestored() != "" },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			d := newFolder(t, files{"a": "1"})
			workflow := tries(d.saved(), thenBack(d.editing(files{"a": "2", ".gitignore": "private", "private": "2"})), d.seeing(files{"a": "1", "private": "2"}))
			f.dieAt(fatal, workflow)
			equal(t, "the count of pending environments", len(f.restore().GetPending()), 1)
			f.Restart()
			must(t, f.execute(workflow))
			f.wantStep("look", pb.StepState_STEP_STATE_SUCCEEDED)
			equal(t, "the count of undo snapshots", len(f.restore().GetSaved()), 1)
		})
	}
}

func TestAFailedRestoreBlocksEveryStepUntilItIsFinished(t *testing.T) {
	f := start(t)
	d, db := newFolder(t, files{"a": "1"}), &database{onRestore: func(context.Context) error { return errBoom }}
	var after counter
	workflow := func(ctx context.Context) error {
		_ = tries(append(d.saved(), including(db)...), thenBack(d.editing(files{"a": "2"})), nothing)(ctx)
		return client.Do(ctx, "after", after.then(nil))
	}
	wantIs(t, f.execute(workflow), client.ErrParked, `"db" cannot be restored: boom`, "stepkeep resume w")
	f.wantParked(environment)
	after.want(t, 0)
	db.onRestore = nil
	must(t, f.resume())
	must(t, f.execute(workflow))
	after.want(t, 1)
	db.restores.want(t, 2)
	d.holds(files{"a": "1"})
}

func TestADirectoryThatCannotBeRestoredIsLeftAsItIsUntilTheCauseIsFixed(t *testing.T) {
	f := start(t)
	d := newFolder(t, files{"a": "1"})
	workflow := tries(d.saved(), thenBack(func(context.Context) error {
		return errors.Join(os.RemoveAll(d.path), os.WriteFile(d.path, []byte("a file"), 0o600))
	}), d.seeing(files{"a": "1"}))
	wantIs(t, f.execute(workflow), client.ErrParked, "cannot be restored", d.path)
	f.wantParked(environment)
	text, err := os.ReadFile(d.path)
	equal(t, "what stood in the way", string(text), "a file")
	must(t, errors.Join(err, os.Remove(d.path), f.resume()))
	must(t, f.execute(workflow))
}

func TestCodeThatNeverReachesTheCheckpointToRestoreParks(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) { ok(t, tries(including(&database{}), nothing)(ctx)) })
	must(t, f.rewind("start", ""))
	c := f.dial(client.RestoreTimeout(0))
	err := execute(t.Context(), c, func(ctx context.Context) error { return client.Do(ctx, "other", forbidden(t)) })
	wantIs(t, err, client.ErrParked, `"other" without reaching`)
	f.wantParked(environment)
}

func TestARestoreParksCodeThatNoLongerHasTheEnvironment(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) { ok(t, tries(including(&database{}), nothing)(ctx)) })
	must(t, f.rewind("start", ""))
	wantIs(t, f.execute(tries(nil, forbidden(t))), client.ErrParked, `"db"`, "no longer")
	f.wantParked(environment)
}

func TestAWorkflowDoesNotCompleteAheadOfItsRestore(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) { ok(t, tries(including(&database{}), nothing)(ctx)) })
	must(t, f.rewind("start", ""))
	wantSays(t, f.execute(nothing), "restored to checkpoint 1")
	f.wantParked(environment)
}

func TestADirectoryThatCannotBeSavedParksTheWorkflow(t *testing.T) {
	f := start(t)
	d := folder{t, filepath.Join(t.TempDir(), "absent")}
	wantIs(t, f.execute(tries(d.saved(), forbidden(t))), client.ErrParked, "cannot be saved", "absent")
	f.wantParked(environment)
	must(t, errors.Join(os.Mkdir(d.path, 0o700), f.resume()))
	must(t, f.execute(tries(d.saved(), nothing)))
}

func TestAMissingDirectoryParksUntilARewindOrAResume(t *testing.T) {
	for name, c := range map[string]struct {
		free func(*fixture) error
		want files
	}{
		"rewind": {func(f *fixture) error { return f.rewind("1", "") }, files{"a": "1", "b": "2"}},
		"resume": {func(f *fixture) error { return f.resume() }, files{}},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			in := func(d folder) func(context.Context) error { return tries(d.saved(), d.editing(files{"b": "2"})) }
			f.partly(func(ctx context.Context) { ok(t, in(newFolder(t, files{"a": "1"}))(ctx)) })
			elsewhere := newFolder(t, nil)
			wantIs(t, f.execute(in(elsewhere)), client.ErrParked, "missing", "stepkeep rewind w 1", "stepkeep resume w")
			f.wantParked(environment)
			must(t, c.free(f))
			must(t, f.execute(in(elsewhere)))
			elsewhere.holds(c.want)
		})
	}
}

func TestAStepInAnotherGoroutineWaitsForTheRestore(t *testing.T) {
	f := start(t)
	var refusals counter
	db := &database{rows: "1", onRestore: func(context.Context) error {
		poll.Until(t, "the other step has been refused twice", func() bool { return refusals.Load() >= 2 })
		return nil
	}}
	f.partly(func(ctx context.Context) { ok(t, tries(including(db), nothing)(ctx)) })
	db.rows = "2"
	must(t, f.rewind("start", ""))
	c := f.dial(wire{reply: func(r *pb.Reply) bool {
		return r.GetRefusal().GetReason() == pb.Reason_REASON_RESTORING && refusals.Add(1) < 0
	}}.option())
	must(t, execute(t.Context(), c, func(ctx context.Context) error {
		return together(func() error {
			rows, err := client.Run(ctx, "read", func(context.Context) (string, error) { return db.rows, nil })
			equal(t, "what the step read", rows, "1")
			return err
		}, func() error { return tries(including(db), nothing)(ctx) })
	}))
}

func TestAnEnvironmentRunsNoStepsAndUsesMemoryAtOnce(t *testing.T) {
	f := start(t)
	use := func(ctx context.Context) error {
		wantIs(t, client.Do(ctx, "inside", forbidden(t)), client.ErrInvalid)
		return errOf(f.Client().Memory("db").Put(ctx, "k", 1))
	}
	db := &database{onSnapshot: use, onRestore: use}
	must(t, f.execute(tries(including(db), thenBack(nothing), nothing)))
	db.restores.want(t, 1)
}

func TestAForkParksBeforeItTouchesItsOriginalsDirectory(t *testing.T) {
	f := start(t)
	d := newFolder(t, files{"a": "1"})
	workflow := tries(d.saved(), d.editing(files{"a": "2"}))
	must(t, f.execute(workflow))
	must(t, errOf(f.Operator().ForkWorkflow(t.Context(), &pb.ForkWorkflowRequest{WorkflowId: id, Checkpoint: "start", ForkId: "fork"})))
	_, err := client.Execute(t.Context(), f.Client(), "fork", func(ctx context.Context) (any, error) { return nil, tries(d.saved(), forbidden(t))(ctx) })
	wantIs(t, err, client.ErrParked)
	wantSays(t, err, f.getOther("fork").GetWorkflow().GetPark().GetMessage(), "its original")
	d.holds(files{"a": "2"})
}

func TestARewindThatLeavesFilesAsTheyAreSaysSo(t *testing.T) {
	f := start(t)
	var log logbook
	must(t, execute(t.Context(), f.dial(client.Logger(log.logger())), func(ctx context.Context) error {
		ok(t, errOf(client.Checkpoint(ctx, "files", nil, client.Workspace(t.TempDir()))))
		return tries(nil, thenBack(nothing), nothing)(ctx)
	}))
	log.await(t, "environments=[workspace]")
}

func TestAForkOfALoopIsRestoredIntoAnotherDirectory(t *testing.T) {
	f := start(t)
	in := func(d folder, text string) func(context.Context) (int, error) {
		return func(ctx context.Context) (int, error) {
			return client.Loop(ctx, "l", 0, func(ctx context.Context, n int) (int, bool, error) {
				return n + 1, n == 2, d.editing(files{"abc"[n : n+1]: text})(ctx)
			}, d.saved()...)
		}
	}
	original, copied := newFolder(t, nil), folder{t, filepath.Join(t.TempDir(), "new")}
	must(t, errOf(client.Execute(t.Context(), f.Client(), id, in(original, "old"))))
	must(t, errOf(f.Operator().ForkWorkflow(t.Context(), &pb.ForkWorkflowRequest{WorkflowId: id, Checkpoint: "l/2", ForkId: "fork"})))
	must(t, errOf(f.Operator().DeleteWorkflow(t.Context(), &pb.DeleteWorkflowRequest{WorkflowId: id})))
	must(t, errOf(client.Execute(t.Context(), f.Client(), "fork", in(copied, "new"))))
	original.holds(files{"a": "old", "b": "old", "c": "old"})
	copied.holds(files{"a": "old", "b": "old", "c": "new"})
}
