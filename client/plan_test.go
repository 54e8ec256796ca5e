package client_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const unverified = pb.ParkReason_PARK_REASON_UNVERIFIED

var pass = client.Finding{Passed: true}

// finding returns an Audit that counts itself and finds the same every time.
func finding[S any](count *counter, found client.Finding, opts ...client.StepOption) client.CheckpointOption {
	return client.Audit(func(context.Context, S) (client.Finding, error) {
		count.Add(1)
		return found, nil
	}, opts...)
}

func (f *fixture) audit(checkpoint string, found client.Finding) error {
	return errOf(f.Client().AuditCheckpoint(f.t.Context(), id, checkpoint, "ann", found))
}

func (f *fixture) wantTrust(want pb.CheckpointState) {
	f.t.Helper()
	equal(f.t, "the state of the newest checkpoint", f.checkpoints()[0].GetState(), want)
}

func TestAWorkflowCannotCompleteOnItsOwnWord(t *testing.T) {
	f := start(t)
	workflow := func(ctx context.Context) error {
		return errors.Join(
			client.DeclarePlan(ctx, "ship", client.Planned{Name: "done", Type: client.Completion, Evidence: []string{"tests", "url"}}, client.Planned{Name: "extra", Optional: true}),
			errOf(client.Checkpoint(ctx, "done", nil, client.Evidence("tests", "they pass"))))
	}
	wantIs(t, f.execute(workflow), client.ErrParked, `"done"`, "not verified")
	f.wantParked(unverified)
	f.wantTrust(pb.CheckpointState_CHECKPOINT_STATE_CAPTURED)

	// Neither a resume nor a laxer plan gets it through.
	must(t, f.resume())
	wantIs(t, f.execute(func(ctx context.Context) error {
		return client.DeclarePlan(ctx, "", client.Planned{Name: "done", Optional: true})
	}), client.ErrParked)

	wantIs(t, f.audit("done", pass), client.ErrInvalid, "url")
	wantIs(t, f.audit("absent", pass), client.ErrNotFound)
	info, err := f.Client().AuditCheckpoint(t.Context(), id, "done", "ann", client.Finding{Passed: true, Evidence: map[string]string{"url": "/v2"}})
	must(t, err)
	equal(t, "the checkpoint", info, client.CheckpointInfo{
		Number: 1, Name: "done", Type: client.Completion, Trust: client.Verified, Time: info.Time, Evidence: map[string]string{"tests": "they pass", "url": "/v2"},
	})
	must(t, f.execute(workflow))
}

func TestAWorkflowCannotCompleteShortOfAPlannedCheckpoint(t *testing.T) {
	f := start(t)
	wantIs(t, client.DeclarePlan(t.Context(), "ship"), client.ErrInvalid, "outside any workflow")
	wantIs(t, f.execute(func(ctx context.Context) error {
		for _, bad := range []client.Planned{{Name: "a", Type: "odd"}, {Name: "7"}, {Name: "a", Evidence: []string{"\xff"}}, {Name: "a", ValidFor: -1}} {
			wantIs(t, client.DeclarePlan(ctx, "ship", bad), client.ErrInvalid)
		}
		return client.DeclarePlan(ctx, "ship", client.Planned{Name: "done"})
	}), client.ErrParked, "has not reached")
}

func TestAnAuditRunsOnceAndVerifiesOnlyWithTheRequiredEvidence(t *testing.T) {
	for name, c := range map[string]struct {
		found client.Finding
		says  string
	}{
		"whole":   {client.Finding{Passed: true, Evidence: map[string]string{"tests": "ok \xff"}}, ""},
		"missing": {pass, "requires the evidence"},
		"blank":   {client.Finding{Passed: true, Evidence: map[string]string{"tests": " "}}, "requires the evidence"},
		"failed":  {client.Finding{Reason: "2 tests fail", Evidence: map[string]string{"tests": "FAIL"}}, "2 tests fail"},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var audits counter
			want := pb.CheckpointState_CHECKPOINT_STATE_VERIFIED
			f.twice(func(ctx context.Context) {
				ok(t, client.DeclarePlan(ctx, "ship", client.Planned{Name: "done", Evidence: []string{"tests"}}))
				mark, err := client.Checkpoint(ctx, "done", 1, finding[int](&audits, c.found))
				equal(t, "the mark's number", mark.Number, 1)
				if c.says == "" {
					ok(t, err)
					return
				}
				wantIs(t, err, client.ErrRejected, c.says)
				want = pb.CheckpointState_CHECKPOINT_STATE_REJECTED
			})
			audits.want(t, 1)
			f.wantTrust(want)
		})
	}
}

func TestAnAuditThatCannotLookIsRetriedAndFindsNothing(t *testing.T) {
	f := start(t)
	var tries, nested counter
	must(t, f.execute(func(ctx context.Context) error {
		_, err := client.Checkpoint(ctx, "c", payment{USD: 3}, client.Audit(func(ctx context.Context, p payment) (client.Finding, error) {
			equal(t, "the state", p.USD, 3)
			tries.Add(1)
			return pass, errors.Join(stepping(&nested)(ctx), errBoom)
		}, client.Retry(client.RetryPolicy{InitialDelay: time.Millisecond, MaxAttempts: 2})))
		wantSays(t, err, `"c/#audit"`, "boom")
		equal(t, "whether it is a rejection", errors.Is(err, client.ErrRejected), false)
		return client.Do(ctx, "next", nothing)
	}))
	tries.want(t, 2)
	nested.want(t, 1)
	f.wantTrust(pb.CheckpointState_CHECKPOINT_STATE_CAPTURED)
}

func TestAnAuditLooksAtTheStateOnRecord(t *testing.T) {
	f := start(t)
	var seen []int
	claiming := func(state int) func(context.Context) error {
		return func(ctx context.Context) error {
			_ = client.Do(ctx, fmt.Sprint("new in ", state), nothing) // which ends the replay
			return errOf(client.Checkpoint(ctx, "c", state, client.Audit(func(_ context.Context, s int) (client.Finding, error) {
				seen = append(seen, s)
				return pass, nil
			})))
		}
	}
	f.dieAt(func(c *pb.Call) bool { return c.GetBeginStep().GetStepId() == "c/#audit" }, claiming(1))
	wantSays(t, f.rewind(client.Trusted, ""), "no checkpoint") // its audit is still to come
	must(t, f.execute(claiming(2)))
	equal(t, "the states that were audited", seen, []int{1})
}

func TestAWorkflowCannotPoseAsItsOwnOutsideAuditor(t *testing.T) {
	f := start(t)
	must(t, f.execute(tries(nil, func(ctx context.Context) error {
		return unless(client.ErrInvalid, errOf(f.Client().AuditCheckpoint(ctx, id, "start", "me", pass)))
	})))
	f.wantTrust(pb.CheckpointState_CHECKPOINT_STATE_CAPTURED)
}

func TestARejectedCheckpointParksTheNextStepUntilItIsVerifiedOrRewound(t *testing.T) {
	for name, free := range map[string]func(*fixture) error{
		"verified": func(f *fixture) error { return f.audit("work", pass) },
		"rewound":  func(f *fixture) error { return f.rewind("start", "skip it") },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var audits, next counter
			workflow := func(ctx context.Context) error {
				if mark, _ := client.Checkpoint(ctx, "start", nil); mark.Notes == nil {
					wantIs(t, errOf(client.Checkpoint(ctx, "work", 1, finding[int](&audits, client.Finding{}))), client.ErrRejected)
					ok(t, errOf(client.Checkpoints(ctx)))
				}
				return client.Do(ctx, "next", next.then(nil))
			}
			wantIs(t, f.execute(workflow), client.ErrParked, "rejected")
			f.wantParked(unverified)
			next.want(t, 0)
			must(t, free(f))
			must(t, f.execute(workflow))
			audits.want(t, 1)
			next.want(t, 1)
		})
	}
}

func TestAStaleCheckpointChangesNoReplayAndParksTheFirstNewStep(t *testing.T) {
	for name, age := range map[string]func(*fixture, *client.Planned){
		"by time":        func(f *fixture, _ *client.Planned) { f.Skip(day) },
		"by fingerprint": func(_ *fixture, p *client.Planned) { p.Fingerprint = "schema 2" },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			planned := client.Planned{Name: "base", ValidFor: time.Hour, Fingerprint: "schema 1"}
			var audits, old, replayed, fresh counter
			prefix := func(ctx context.Context) {
				ok(t, client.DeclarePlan(ctx, "migrate", planned))
				ok(t, errOf(client.Checkpoint(ctx, "base", 1, finding[int](&audits, pass))))
				ok(t, client.Do(ctx, "old", old.then(nil)))
				replayed.Add(1)
			}
			workflow := func(ctx context.Context) error {
				prefix(ctx)
				return client.Do(ctx, "new", fresh.then(nil))
			}
			f.partly(prefix)
			age(f, &planned)
			wantIs(t, f.execute(workflow), client.ErrParked, "stale")
			f.wantTrust(pb.CheckpointState_CHECKPOINT_STATE_STALE)
			replayed.want(t, 2)
			fresh.want(t, 0)
			must(t, f.audit("base", pass))
			must(t, f.execute(workflow))
			audits.want(t, 1)
			old.want(t, 1)
			fresh.want(t, 1)
		})
	}
}

func TestACheckpointThatAgesDuringAnExecutionStopsNoStep(t *testing.T) {
	f := start(t)
	must(t, f.execute(func(ctx context.Context) error {
		ok(t, errOf(client.Checkpoint(ctx, "c", nil, client.ValidFor(time.Hour))))
		f.Skip(day)
		f.wantTrust(pb.CheckpointState_CHECKPOINT_STATE_STALE)
		return client.Do(ctx, "next", nothing)
	}))
}

func TestARejectedTurnIsRewoundWhereverTheProcessDies(t *testing.T) {
	for name, fatal := range map[string]func(*pb.Call) bool{
		"before the audit":       func(c *pb.Call) bool { return c.GetBeginStep().GetStepId() == "l/2/#audit" },
		"after the rejection":    func(c *pb.Call) bool { return c.GetBeginStep().GetStepId() == "rewind" },
		"just before the rewind": func(c *pb.Call) bool { return c.GetRewind() != nil && !c.GetRewind().GetTerms().GetDryRun() },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var audits counter
			var result string
			audit := client.Audit(func(_ context.Context, s string) (client.Finding, error) {
				audits.Add(1)
				return client.Finding{Passed: s != "aa", Reason: "b"}, nil
			})
			workflow := func(ctx context.Context) (err error) {
				ok(t, client.DeclarePlan(ctx, "spell", client.Planned{Name: "l"}))
				result, err = client.Loop(ctx, "l", "", func(ctx context.Context, s string) (string, bool, error) {
					return s + append(client.Notes(ctx), "a")[0], len(s) == 2, nil
				}, audit)
				if errors.Is(err, client.ErrRejected) {
					return client.Rewind(ctx, client.Trusted, as[*client.StepError](t, err).Message)
				}
				return err
			}
			f.dieAt(fatal, workflow)
			must(t, f.execute(workflow))
			equal(t, "the result", result, "aba")
			audits.want(t, 4)
		})
	}
}
