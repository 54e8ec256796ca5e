package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// checkpoints returns those that are not set aside, newest first.
func (f *fixture) checkpoints() []*pb.Checkpoint {
	resp, err := f.Operator().ListCheckpoints(f.t.Context(), &pb.ListCheckpointsRequest{WorkflowId: id})
	ok(f.t, err)
	return resp.GetCheckpoints()
}

func (f *fixture) checkpointIDs() (ids []string) {
	for _, c := range f.checkpoints() {
		ids = append(ids, c.GetStepId())
	}
	return ids
}

// A database is an Environment. Its hooks may be nil.
type database struct {
	rows                  string
	snapshots, restores   counter
	onSnapshot, onRestore func(context.Context) error
}

func (d *database) Snapshot(ctx context.Context) (_ []byte, err error) {
	d.snapshots.Add(1)
	if d.onSnapshot != nil {
		err = d.onSnapshot(ctx)
	}
	return []byte(d.rows), err
}

func (d *database) Restore(ctx context.Context, snapshot []byte) (err error) {
	d.restores.Add(1)
	if d.onRestore != nil {
		err = d.onRestore(ctx)
	}
	if err == nil {
		d.rows = string(snapshot)
	}
	return err
}

func TestACheckpointIsNumberedLikeAStepAndAReplaySavesNothing(t *testing.T) {
	f := start(t)
	db := &database{}
	f.twice(func(ctx context.Context) {
		ok(t, client.Do(ctx, "fetch", nothing))
		for n := 1; n <= 2; n++ {
			mark, err := client.Checkpoint(ctx, "a/b", payment{USD: n}, client.Include("db", db), client.Evidence("rows", []int{n}), client.Evidence("by", "me"))
			ok(t, err)
			equal(t, "the mark", mark, client.Mark{Number: n, Name: "a/b"})
		}
		listed, err := client.Checkpoints(ctx)
		must(t, err)
		equal(t, "the count of checkpoints", len(listed), 2)
		equal(t, "the newest", listed[0], client.CheckpointInfo{
			Number: 2, Name: "a/b", Trust: client.Captured, LastCompletedStep: "fetch", Time: listed[0].Time, Evidence: map[string]string{"rows": "[2]", "by": "me"},
		})
	})
	db.snapshots.want(t, 2)
	db.restores.want(t, 0)
	equal(t, "the checkpoints", f.checkpointIDs(), []string{"a%2Fb#2", "a%2Fb"})
	loaded, err := client.LoadCheckpoint[payment](t.Context(), f.Client(), id)
	must(t, err)
	equal(t, "the state", loaded.State.USD, 2)
}

func TestACheckpointWhoseReplyIsLostIsSavedOnce(t *testing.T) {
	f := start(t)
	var replies counter
	c := f.dial(wire{reply: first(&replies, func(r *pb.Reply) bool { return r.GetSaveCheckpoint().GetCheckpoint() != nil })}.option())
	must(t, execute(t.Context(), c, func(ctx context.Context) error {
		return errOf(client.Checkpoint(ctx, "big", large, client.Workspace(t.TempDir())))
	}))
	replies.want(t, 2)
	equal(t, "the checkpoints", f.checkpointIDs(), []string{"big"})
}

func TestAMisusedCheckpointIsRefusedAndHaltsNothing(t *testing.T) {
	f := start(t)
	wantIs(t, errOf(client.Checkpoint(t.Context(), "c", nil)), client.ErrInvalid, "outside any workflow")
	db := &database{}
	must(t, f.execute(func(ctx context.Context) error {
		refused := func(says, name string, state any, opts ...client.CheckpointOption) {
			t.Helper()
			wantIs(t, errOf(client.Checkpoint(ctx, name, state, opts...)), client.ErrInvalid, says)
		}
		refused("name", "", nil)
		refused("add a letter", "12", nil)
		refused("name", client.Trusted, nil)
		refused("UTF-8", "\xff", nil)
		refused("unexported", "c", hidden{1})
		refused("cannot be saved", "c", func() {})
		refused("evidence", "c", nil, client.Evidence("k", func() {}))
		refused("UTF-8", "c", nil, client.Evidence("\xff", "v"))
		refused("evidence", "c", nil, client.Evidence("k", strings.Repeat("x", 1<<17)))
		refused("hundred years", "c", nil, client.ValidFor(200*365*day))
		refused("two environments", "c", nil, client.Include("db", db), client.Include("db", db))
		refused("is nil", "c", nil, client.Include("db", nil))
		refused("directory", "c", nil, client.Workspace(""))
		refused("its Audit takes int", "c", "text", finding[int](nil, client.Finding{}))
		refused("only a valid Retry", "c", 1, finding[int](nil, client.Finding{}, client.AtMostOnce()))
		return client.Do(ctx, "body", func(ctx context.Context) error {
			wantIs(t, errOf(client.Checkpoint(ctx, "c", nil)), client.ErrInvalid, `inside step "body"`)
			wantIs(t, errOf(client.Loop(ctx, "l", 0, upTo(1, nothing))), client.ErrInvalid, `inside step "body"`)
			return errOf(client.Map(ctx, "all", []int{1}, 1, func(ctx context.Context, _ int) (any, error) {
				return nil, unless(client.ErrInvalid, errOf(client.Checkpoint(ctx, "c", nil)))
			}))
		})
	}))
	equal(t, "the checkpoints", f.checkpointIDs(), nil)
}

func TestACheckpointInPlaceOfAStepIsAMismatch(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) { ok(t, client.Do(ctx, "x", nothing)) })
	wantIs(t, f.execute(func(ctx context.Context) error {
		_, _ = client.Checkpoint(ctx, "x", nil)
		return nil
	}), client.ErrMismatch)
}

func TestASnapshotIsRefusedIfABodyRunsOrRanMeanwhile(t *testing.T) {
	for name, kind := range kinds {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			must(t, f.execute(func(ctx context.Context) error {
				hold := func(step string) (finish func(context.Context) error) {
					entered, release := make(chan bool), make(chan bool)
					wait := background(func() error {
						return client.Do(ctx, step, func(context.Context) error {
							close(entered)
							<-release
							return nil
						}, kind...)
					})
					<-entered
					return func(context.Context) error {
						close(release)
						return wait()
					}
				}
				refused := func(name string, during func(context.Context) error) {
					wantIs(t, errOf(client.Checkpoint(ctx, name, nil, client.Include("db", &database{onSnapshot: during}))), client.ErrInvalid, "while a step's body runs")
				}
				finish := hold("long")
				refused("throughout", nil)
				ok(t, errOf(client.Checkpoint(ctx, "state alone", nil)))
				refused("ends during", finish)
				refused("all during", func(context.Context) error { return client.Do(ctx, "quick", nothing, kind...) })
				return errOf(client.Checkpoint(ctx, "at rest", nil, client.Include("db", &database{})))
			}))
			equal(t, "the checkpoints", f.checkpointIDs(), []string{"at rest", "state alone"})
		})
	}
}

func TestAStateComesBackWithoutAReplay(t *testing.T) {
	f := start(t)
	c, ctx := f.Client(), t.Context()
	wantIs(t, errOf(client.LoadCheckpoint[payment](ctx, c, id)), client.ErrNotFound)
	var replies counter
	flaky := f.dial(wire{reply: first(&replies, func(r *pb.Reply) bool { return r.GetSaveCheckpoint() != nil })}.option())
	saved, err := flaky.SaveCheckpoint(ctx, id, payment{USD: 1}, client.Save{LastCompletedStep: "extract-1", Version: "v1", IfNewest: new(0), Evidence: map[string]string{"rows": "9"}})
	must(t, err)
	replies.want(t, 2)
	wantIs(t, errOf(c.SaveCheckpoint(ctx, id, 2, client.Save{IfNewest: new(0)})), client.ErrConflict)

	f.Restart()
	loaded, err := client.LoadCheckpoint[payment](ctx, c, id)
	must(t, err)
	equal(t, "what is loaded", loaded, client.Loaded[payment]{State: payment{USD: 1}, CheckpointInfo: client.CheckpointInfo{
		Number: 1, Name: "checkpoint", Trust: client.Captured, LastCompletedStep: "extract-1", Version: "v1", Time: saved.Time, Evidence: map[string]string{"rows": "9"},
	}})
	wantIs(t, errOf(client.LoadCheckpoint[string](ctx, c, id)), client.ErrMismatch)

	must(t, errOf(c.SaveCheckpoint(ctx, id, large, client.Save{IfNewest: new(1), Complete: true})))
	raw, err := client.LoadCheckpoint[[]byte](ctx, c, id)
	result, awaited := client.Await[[]byte](ctx, c, id)
	must(t, errors.Join(err, awaited))
	equal(t, "whether the state and the result are whole", string(raw.State) == string(large) && string(result) == string(large), true)
	wantSays(t, errOf(c.SaveCheckpoint(ctx, id, 3, client.Save{})), "completed")
}

func TestLoadingPassesOverWhatCannotBeTrustedAndNeverSaysToStartAfresh(t *testing.T) {
	t.Parallel()
	var log logbook
	c, ctx := dial(t, serveRotting(t), client.Logger(log.logger())), t.Context()
	for _, state := range []string{"good", "wrong", rotten} {
		must(t, errOf(c.SaveCheckpoint(ctx, id, state, client.Save{})))
	}
	must(t, errOf(c.SaveCheckpoint(ctx, id, "old", client.Save{ValidFor: 1})))
	must(t, errOf(c.AuditCheckpoint(ctx, id, "2", "ann", client.Finding{})))
	loaded, err := client.LoadCheckpoint[string](ctx, c, id)
	must(t, err)
	equal(t, "the state", loaded.State, "good")
	if s := loaded.Skipped; len(s) != 3 || s[0].Trust != client.Stale || s[1].Damage == "" || s[2].Trust != client.Rejected {
		t.Errorf("it skipped %+v", s)
	}
	equal(t, "the count of warnings", strings.Count(log.String(), "passing over"), 3)

	must(t, errOf(c.AuditCheckpoint(ctx, id, "1", "ann", client.Finding{})))
	_, err = client.LoadCheckpoint[string](ctx, c, id)
	wantSays(t, err, "no checkpoint that can be trusted")
	equal(t, "whether it matches ErrNotFound", errors.Is(err, client.ErrNotFound), false)
}

func TestLoadingNamesUncertainStepsAndSavingWaitsForNoOwner(t *testing.T) {
	f := start(t)
	f.crash(func(ctx context.Context, die func()) error {
		ok(t, errOf(client.Checkpoint(ctx, "c", 1)))
		wantIs(t, errOf(f.Client().SaveCheckpoint(t.Context(), id, 2, client.Save{})), client.ErrBusy)
		return dieIn("pay", client.AtMostOnce())(ctx, die)
	})
	loaded, err := client.LoadCheckpoint[int](t.Context(), f.Client(), id)
	must(t, err)
	equal(t, "the uncertain steps", loaded.UncertainSteps, []string{"pay"})
}
