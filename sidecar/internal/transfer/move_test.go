package transfer

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

type newPlace = func(*testing.T) string

func TestAMoveThatStopsAnywhereLeavesOneCopyAtMostAndIsFinishedByAnother(t *testing.T) {
	eachWay(t, func(t *testing.T, newSource, newDestination newPlace) {
		fates := []fate{{afterCopy, true}, {afterMoved, true}}
		for changes := range afterUnseal + 1 {
			fates = append(fates, fate{changes: changes})
		}
		for _, f := range fates {
			t.Run(fmt.Sprintf("%+v", f), func(t *testing.T) {
				from, to := newSource(t), newDestination(t)
				want := populate(t, from, "a", "b")
				killMove(t, f, from, to)
				source, destination := servable(t, from), servable(t, to)
				if source != (f.changes < afterLeaving || f.survives && f.changes == afterCopy) || destination != (f.changes == afterUnseal) {
					t.Fatalf("the source can be served: %v; the destination: %v", source, destination)
				} else if source {
					want = populate(t, from, "c")
				}
				reached, err := moveBy(t, openNamed, from, to)
				ok(t, err)
				if reached.Already != (f.changes == afterUnseal) || !reached.Already && int(reached.Verified) != len(want) || servable(t, from) {
					t.Fatalf("got %+v, or a source that can be served", reached)
				}
				holds(t, to, want)
			})
		}
	})
}

func TestAMoveCarriesLeasesLargeValuesAndUploads(t *testing.T) {
	t.Parallel()
	places := []string{newDir(t), newDir(t), newURL(t), newURL(t), newDir(t)}
	var lease string
	var input *pb.Value
	withEngine(t, places[0], func(e *engine.Engine, _ journal.Store) {
		opened, err := e.OpenWorkflow(t.Context(), agent, &pb.OpenWorkflowRequest{WorkflowId: "held", Input: upload(t, e, "held", 400<<10), LeaseTtl: durationpb.New(time.Hour)})
		ok(t, err)
		lease, input = opened.GetLease(), upload(t, e, "unopened", 1200<<10)
	})
	want := populate(t, places[0], "a")
	for i, to := range places[1:] {
		ok(t, tryMove(t, places[i], to))
		withEngine(t, to, func(_ *engine.Engine, store journal.Store) {
			if shared := store.Sharing(); shared != nil {
				if due, err := shared.Expired(t.Context(), time.Now().Add(time.Minute)); err != nil || fmt.Sprint(due) != "[held]" {
					t.Errorf("the leases that can run out are %q (%v)", due, err)
				}
			}
		})
	}
	holds(t, places[4], want)
	withEngine(t, places[4], func(e *engine.Engine, _ journal.Store) {
		_, err := e.BeginStep(t.Context(), agent, &pb.BeginStepRequest{Lease: lease, StepId: "charge"})
		ok(t, err)
		ok(t, e.ReadBlob(t.Context(), &pb.ReadBlobRequest{WorkflowId: "unopened", Blob: input.GetBlob()}, io.Discard))
	})
}

// follow does what a message says after its last colon.
func follow(t *testing.T, err error) {
	t.Helper()
	advice := err.Error()[strings.LastIndex(err.Error(), ": ")+2:]
	if strings.HasPrefix(advice, "mv ") || strings.HasPrefix(advice, "rm ") {
		ok(t, exec.Command("sh", "-c", advice).Run())
		return
	}
	_, err = pgtest.Shared(t).Connect(t).Exec(t.Context(), advice)
	ok(t, err)
}

func unseal(t *testing.T, where string) {
	t.Helper()
	released(t, where)
	p, err := openNamed(t.Context(), where, false)
	ok(t, err)
	advice, _ := p.remedies()
	ok(t, p.Close())
	follow(t, fmt.Errorf("run: %s", advice))
}

func TestMovingBackIsRefusedWithAStepThatMakesRoom(t *testing.T) {
	eachWay(t, func(t *testing.T, newSource, newDestination newPlace) {
		home, away := newSource(t), newDestination(t)
		populate(t, home, "a")
		ok(t, tryMove(t, home, away))
		want := populate(t, away, "b")
		_, err := serve(t, home)
		refused(t, err, "has moved to", location.Show(away))

		err = tryMove(t, away, home)
		refused(t, err, "still has the journal as it was")
		holds(t, away, want)
		follow(t, err)
		ok(t, tryMove(t, away, home))
		holds(t, home, want)
	})
}

func TestACopyIsNeverOpenedOnceItsSourceHasGoneOn(t *testing.T) {
	eachWay(t, func(t *testing.T, newSource, newDestination newPlace) {
		from, first, second := newSource(t), newDestination(t), newDestination(t)
		populate(t, from, "a")
		killMove(t, fate{changes: afterMoved}, from, first)
		refused(t, tryMove(t, from, second), "has already moved to")
		released(t, first)
		refused(t, Restore(t.Context(), named(first), nil, nil), "has a whole copy")
		refused(t, tryMove(t, first, second), "is sealed")

		unseal(t, from)
		want := populate(t, from, "b")
		refused(t, tryMove(t, from, first), "has a whole copy")
		killMove(t, fate{changes: afterFilled}, from, second)
		third := newDestination(t)
		ok(t, tryMove(t, from, third))
		for _, stale := range []string{first, second} {
			refused(t, tryMove(t, from, stale), "has already moved to")
			if servable(t, stale) {
				t.Fatalf("%s can be served", stale)
			}
		}
		holds(t, third, want)
	})
}

func TestASealThatIsLiftedDuringTheCopyStopsTheMove(t *testing.T) {
	t.Parallel()
	from, to := newDir(t), newDir(t)
	want := populate(t, from, "a")
	_, err := Move(t.Context(), from, to, func(Progress) { _ = os.Remove(filepath.Join(from, "SEALED")) })
	refused(t, err, "somebody else has changed")
	if servable(t, to) {
		t.Fatal("the destination can be served")
	}
	holds(t, from, want)
}

func TestDamageOrAnInterruptStopsAMoveAndLeavesTheSourceAsItWas(t *testing.T) {
	eachWay(t, func(t *testing.T, newSource, newDestination newPlace) {
		from, to := newSource(t), newDestination(t)
		want := populate(t, from, "a", "b", "c")
		released(t, from)
		ctx, interrupt := context.WithCancel(t.Context())
		_, err := opener(openNamed).move(ctx, from, to, func(Progress) { interrupt() })
		refused(t, err, "canceled", "nothing has moved")
		holds(t, from, want)

		withEngine(t, from, func(_ *engine.Engine, store journal.Store) { spoil(t, store, "b") })
		refused(t, tryMove(t, from, to), `workflow "b"`, "damaged", "nothing has moved")
		if !servable(t, from) || servable(t, to) {
			t.Fatal("the source cannot be served, or the destination can")
		}
	})
}

// spoil changes a byte of a log's first event.
func spoil(t *testing.T, store journal.Store, id string) {
	const first = "\x00\x00\x00\x00\x00\x00\x00\x01"
	head, err := store.Head(t.Context(), id)
	ok(t, err)
	event, err := store.Get(t.Context(), id, journal.Events, first)
	ok(t, err)
	event[12]++
	a := journal.NewAppend(id, head)
	a.Writes = []journal.Write{{Space: journal.Events, Key: first, Value: event}}
	ok(t, store.Append(t.Context(), a))
}

// A careless place does something more to its store once that has been filled.
type careless struct {
	place
	harm func(journal.Store)
}

func (c careless) write(f func(journal.Store) error) error {
	return c.place.write(func(store journal.Store) error {
		defer c.harm(store)
		return f(store)
	})
}

func TestACopyThatReadsBackDifferentlyIsNotServed(t *testing.T) {
	t.Parallel()
	from, to := newDir(t), newDir(t)
	want := populate(t, from, "a", "b")
	onEngine := func(f func(*engine.Engine) (any, error)) func(journal.Store) {
		return func(store journal.Store) {
			e, err := engine.New(t.Context(), engine.Config{Store: store})
			ok(t, err)
			defer e.Close(t.Context())
			_, err = f(e)
			ok(t, err)
		}
	}
	for mention, harm := range map[string]func(journal.Store){
		`damaged: workflow "b"`: func(store journal.Store) { spoil(t, store, "b") },
		"another history": onEngine(func(e *engine.Engine) (any, error) {
			return e.CancelWorkflow(t.Context(), agent, &pb.CancelWorkflowRequest{WorkflowId: "a"})
		}),
		"1 of the 2": onEngine(func(e *engine.Engine) (any, error) {
			_, err := e.CancelWorkflow(t.Context(), agent, &pb.CancelWorkflowRequest{WorkflowId: "a"})
			ok(t, err)
			return e.DeleteWorkflow(t.Context(), agent, &pb.DeleteWorkflowRequest{WorkflowId: "a"})
		}),
	} {
		_, err := moveBy(t, func(ctx context.Context, where string, create bool) (place, error) {
			p, err := openPlace(ctx, where, create)
			return careless{p, harm}, err
		}, from, to)
		refused(t, err, "verifying the copy", mention)
		if servable(t, to) {
			t.Fatal("the destination can be served")
		}
		holds(t, from, want)
	}
}

func TestAMoveRefusesAndChangesNothing(t *testing.T) {
	eachWay(t, func(t *testing.T, newSource, newDestination newPlace) {
		from, to := newSource(t), newDestination(t)
		for range 2 { // the first has not made it
			refused(t, tryMove(t, from, to), "there is no journal there")
		}
		populate(t, from)
		refused(t, tryMove(t, from, to), "nothing to move")
		want := populate(t, from, "a")
		refused(t, tryMove(t, from, from), "the same")
		withEngine(t, from, func(*engine.Engine, journal.Store) {
			_, err := Move(t.Context(), from, to, nil)
			refused(t, err, "is in use")
		})
		refused(t, tryMove(t, to, from), "there is no journal there")

		other := populate(t, to, "b")
		refused(t, tryMove(t, from, to), "is not empty")
		holds(t, from, want)
		holds(t, to, other)
	})
}

func TestOnlyAStoresOwnFilesAreEverErased(t *testing.T) {
	t.Parallel()
	from, to := newDir(t), t.TempDir()
	want, notes := populate(t, from, "a"), filepath.Join(to, "notes.log")
	ok(t, os.WriteFile(notes, nil, 0o600))
	refused(t, tryMove(t, from, to), "is not empty")
	refused(t, tryMove(t, to, from), "there is no journal there")
	if left, err := os.ReadDir(to); err != nil || len(left) != 1 {
		t.Fatalf("the directory has %v (%v)", left, err)
	}
	ok(t, os.Remove(notes))

	killMove(t, fate{changes: afterCopy}, from, to)
	ok(t, os.WriteFile(notes, nil, 0o600))
	ok(t, tryMove(t, from, to))
	_, err := os.Stat(notes)
	ok(t, err)
	holds(t, to, want)
}

func TestASealOfAnyOtherKindIsLeftAlone(t *testing.T) {
	t.Parallel()
	from, to := newDir(t), t.TempDir()
	populate(t, from, "a")
	ok(t, os.WriteFile(filepath.Join(to, "SEALED"), nil, 0o600))
	refused(t, tryMove(t, from, to), "is sealed")
	refused(t, tryMove(t, to, from), "is sealed")
	if servable(t, to) {
		t.Fatal("it can be served")
	}
}

func TestAStoreIsNotSealedOnceAnotherProcessMayHaveUsedIt(t *testing.T) {
	t.Parallel()
	url := newURL(t)
	_, schema, _ := strings.Cut(url, "schema=")
	p, err := openNamed(t.Context(), url, true)
	ok(t, err)
	defer p.Close()
	_, err = pgtest.Shared(t).Connect(t).Exec(t.Context(), "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = $1", schema)
	ok(t, err)
	// It fails in other ways until it has connected again.
	poll.Until(t, "it says that its lock is lost", func() bool {
		err := p.Reseal(t.Context(), "", "sealed")
		if err == nil {
			t.Fatal("it was sealed")
		}
		return strings.Contains(err.Error(), "kept other processes out")
	})
}
