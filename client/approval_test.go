package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

type payment struct {
	To  string `json:"to"`
	USD int    `json:"usd"`
}

const yes, no = pb.Decision_DECISION_APPROVE, pb.Decision_DECISION_DENY

func (f *fixture) approvalOf(stepID string) string { return f.step(stepID).GetStep().GetApprovalId() }

func (f *fixture) decide(req *pb.DecideApprovalRequest) error {
	return errOf(f.Operator().DecideApproval(f.t.Context(), req))
}

func (f *fixture) answer(stepID, document string) error {
	return f.decide(&pb.DecideApprovalRequest{ApprovalId: f.approvalOf(stepID), Decision: yes, Answer: &pb.Value{Kind: &pb.Value_Json{Json: document}}})
}

func (f *fixture) wantApproval(approvalID string, want pb.ApprovalState) *pb.GetApprovalResponse {
	f.t.Helper()
	resp, err := f.Operator().GetApproval(f.t.Context(), &pb.GetApprovalRequest{ApprovalId: approvalID})
	must(f.t, err)
	equal(f.t, "the approval's state", resp.GetApproval().GetState(), want)
	return resp
}

func TestADecisionSaysWhoWhenAndWhyOnEveryRun(t *testing.T) {
	f := start(t)
	var runs [][]client.Decision
	wait := background(func() error {
		f.twice(func(ctx context.Context) {
			approved, err := client.RequestApproval(ctx, "small", payment{"ann", 100})
			ok(t, err)
			denied, err := client.RequestApproval(ctx, "large", payment{"ann", 900})
			wantIs(t, err, client.ErrDenied, "too much")
			runs = append(runs, []client.Decision{approved, denied})
		})
		return nil
	})
	equal(t, "the action", string(f.Approve(id)), `{"to":"ann","usd":100}`)
	f.Deny(id, "too much")
	must(t, wait())
	equal(t, "the replay", runs[1], runs[0])
	for i, step := range []string{"small", "large"} {
		got := runs[0][i]
		equal(t, "the decision", got, client.Decision{ApprovalID: f.approvalOf(step), By: "sidecartest", Reason: []string{"", "too much"}[i], Time: got.Time})
		equal(t, "whether its time is recent", time.Since(got.Time).Abs() < time.Hour, true)
	}
}

func TestApproveAgainstDenyHasOneWinner(t *testing.T) {
	f := start(t)
	must(t, f.execute(func(ctx context.Context) error {
		for n := range 100 {
			step := fmt.Sprint(n)
			wait := background(func() error { return errOf(client.RequestApproval(ctx, step, n)) })
			poll.Until(t, "it is asked for", func() bool { return f.approvalOf(step) != "" })
			approval := f.approvalOf(step)
			say := func(d pb.Decision) func() error {
				return func() error { return f.decide(&pb.DecideApprovalRequest{ApprovalId: approval, Decision: d}) }
			}
			approving, denying := background(say(yes)), background(say(no))
			winner, won, lost, standing, want := yes, approving(), denying(), "already approved", error(nil)
			if won != nil {
				winner, won, lost, standing, want = no, lost, won, "already denied", client.ErrDenied
			}
			ok(t, errors.Join(won, say(winner)()))
			wantSays(t, lost, standing)
			wantIs(t, wait(), want)
		}
		return nil
	}))
}

func TestEachAnswerReachesItsOwnQuestionAfterARestart(t *testing.T) {
	f := start(t)
	workflow := func(ctx context.Context) error {
		got, err := client.Map(ctx, "all", []int{0, 1, 2}, 3, func(ctx context.Context, n int) (int, error) { return client.Ask[int](ctx, "ask", n) })
		if err == nil {
			equal(t, "the answers", got, []int{10, 11, 12})
		}
		return err
	}
	f.dieWaiting(workflow, "all/0/ask", "all/1/ask", "all/2/ask")
	f.Restart()
	wait := f.launch(workflow)
	equal(t, "the code for an unknown ID", status.Code(f.decide(&pb.DecideApprovalRequest{ApprovalId: "ap-0", Decision: yes})), codes.NotFound)
	for _, n := range []int{2, 1, 0} {
		must(t, f.answer(fmt.Sprintf("all/%d/ask", n), fmt.Sprint(10+n)))
	}
	must(t, wait())
}

func TestOnlyAnExplicitDecisionSettlesAnApproval(t *testing.T) {
	f := start(t)
	f.dieWaiting(func(ctx context.Context) error { return errOf(client.RequestApproval(ctx, "ask", 1)) })
	for _, d := range []pb.Decision{0, 7} {
		equal(t, "the code", status.Code(f.decide(&pb.DecideApprovalRequest{ApprovalId: f.approvalOf("ask"), Decision: d})), codes.InvalidArgument)
	}
	f.wantApproval(f.approvalOf("ask"), pb.ApprovalState_APPROVAL_STATE_PENDING)
}

func TestAnApprovalOf100DoesNotPay900(t *testing.T) {
	for name, pay := range map[string]func(context.Context, int, *counter) error{
		"requested": func(ctx context.Context, usd int, count *counter) error {
			_, _ = client.RequestApproval(ctx, "ask", payment{"ann", usd}) // not even if the error is swallowed
			return client.Do(ctx, "pay", count.then(nil))
		},
		"required": func(ctx context.Context, usd int, count *counter) error {
			return client.Do(ctx, "pay", count.then(nil), client.RequireApproval(payment{"ann", usd}))
		},
		"required and guarded": func(ctx context.Context, usd int, count *counter) error {
			return client.Do(ctx, "pay", count.then(nil), client.RequireApproval(payment{"ann", usd}), client.AtMostOnce())
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var count counter
			paying := func(usd int) func(context.Context) error {
				return func(ctx context.Context) error { return pay(ctx, usd, &count) }
			}
			f.dieWaiting(paying(100))
			f.Approve(id)
			f.Restart()
			wantIs(t, f.execute(paying(900)), client.ErrMismatch)
			f.wantParked(pb.ParkReason_PARK_REASON_MISMATCH)
			count.want(t, 0)
			must(t, f.execute(paying(100)))
			count.want(t, 1)
		})
	}
}

func TestDeploysWhileAnApprovalIsOpen(t *testing.T) {
	f := start(t)
	var plans, payments counter
	deploy := func(model string, unrelated bool) func(context.Context) error {
		return func(ctx context.Context) error {
			if unrelated {
				ok(t, client.Do(ctx, "audit", nothing))
			}
			_ = client.Do(ctx, "plan", plans.then(nil), client.Input(model))
			return client.Do(ctx, "pay", payments.then(nil), client.RequireApproval(100))
		}
	}
	f.dieWaiting(deploy("small", false))
	asked := f.approvalOf("pay")
	f.partly(func(ctx context.Context) { ok(t, client.Do(ctx, "audit", nothing)) })
	wait := f.launch(deploy("small", true))
	poll.Until(t, "it is resumed", func() bool { return f.workflow().GetExecutions() == 3 })
	f.pause()
	wantIs(t, wait(), client.ErrParked)
	must(t, f.resume())
	equal(t, "the approval", f.approvalOf("pay"), asked)
	f.Approve(id)
	wantIs(t, f.execute(deploy("large", true)), client.ErrMismatch, `"plan"`)
	payments.want(t, 0)
	must(t, f.execute(deploy("small", true)))
	plans.want(t, 1)
	payments.want(t, 1)
}

func TestAGatedBodyDoesNotRunAfterANoOrAnExpiry(t *testing.T) {
	f := start(t)
	workflow := func(ctx context.Context) error {
		wantIs(t, client.Do(ctx, "denied", forbidden(t), client.RequireApproval(1), quickly), client.ErrDenied, "not today")
		return client.Do(ctx, "ignored", forbidden(t), client.RequireApproval(2, client.ExpiresIn(day)), client.AtMostOnce(), quickly)
	}
	wait := f.launch(workflow)
	f.Deny(id, "not today")
	f.AwaitWaiting(id, "ignored")
	f.Skip(day)
	wantIs(t, wait(), client.ErrExpired)

	wait = f.launch(workflow, client.ResumeFailed())
	poll.Until(t, "it is resumed", func() bool { return f.workflow().GetState() != failed })
	equal(t, "what is asked again", string(f.Deny(id, "never")), "2")
	wantIs(t, wait(), client.ErrDenied, "never")
}

func TestAStaleApprovalIsAskedForAgain(t *testing.T) {
	f := start(t)
	var count counter
	workflow := func(ctx context.Context) error {
		return client.Do(ctx, "pay", count.then(nil), client.RequireApproval(100, client.StaleAfter(time.Hour)))
	}
	f.dieWaiting(workflow)
	old := f.approvalOf("pay")
	f.Approve(id)
	f.Skip(time.Hour)
	wait := f.launch(workflow)
	f.AwaitWaiting(id)
	f.wantApproval(old, pb.ApprovalState_APPROVAL_STATE_STALE)
	count.want(t, 0)
	f.Approve(id)
	must(t, wait())
	count.want(t, 1)
}

func TestOneYesCoversRetriesUntilItIsStale(t *testing.T) {
	for name, kind := range kinds {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var count counter
			wait := f.launch(func(ctx context.Context) error {
				return client.Do(ctx, "pay", func(ctx context.Context) error {
					equal(t, "the attempt", client.Step(ctx).Attempt, int(count.Add(1)))
					return []error{client.RetryAfter(client.NotDone(errBoom), 0), client.RetryAfter(client.NotDone(errBoom), day), nil}[count.Load()-1]
				}, append(slices.Clip(kind), quickly, client.RequireApproval(100, client.StaleAfter(time.Hour)))...)
			})
			f.Approve(id)
			f.AwaitWaiting(id)
			f.Skip(day)
			f.AwaitWaiting(id)
			count.want(t, 2)
			f.Approve(id)
			must(t, wait())
			count.want(t, 3)
		})
	}
}

func TestAnApprovedGuardedStepThatIsCutOffIsUncertain(t *testing.T) {
	f := start(t)
	opts := []client.StepOption{client.RequireApproval(100), client.AtMostOnce()}
	wait := background(func() error { f.Approve(id); return nil })
	f.crash(dieIn("pay", opts...))
	must(t, wait())
	wantIs(t, f.execute(func(ctx context.Context) error { return client.Do(ctx, "pay", forbidden(t), opts...) }), client.ErrUncertain)
}

func TestAReviewedResultIsHeldAndItsBodyRunsOnce(t *testing.T) {
	drafted := payment{"ann", 900}
	for name, c := range map[string]struct {
		review func(*fixture)
		want   payment
		err    error
	}{
		"accepted": {func(f *fixture) { equal(f.t, "the result shown", string(f.Approve(id)), `{"to":"ann","usd":900}`) }, drafted, nil},
		"edited": {func(f *fixture) {
			wantSays(f.t, f.answer("draft", `{"to":"ann","usd":"less"}`), "does not fit")
			must(f.t, f.answer("draft", `{"to":"ann","usd":100.0}`))
		}, payment{"ann", 100}, nil},
		"rejected": {func(f *fixture) { f.Deny(id, "wrong") }, payment{}, client.ErrDenied},
		"ignored":  {func(f *fixture) { f.Skip(day) }, payment{}, client.ErrExpired},
	} {
		for kind, opts := range kinds {
			t.Run(name+" "+kind, func(t *testing.T) {
				f := start(t)
				var count counter
				draft := func(ctx context.Context) (payment, error) {
					return client.Run(ctx, "draft", giving(&count, drafted), append(slices.Clip(opts), quickly, client.RequireReview(client.ExpiresIn(day)))...)
				}
				f.dieWaiting(func(ctx context.Context) error { return errOf(draft(ctx)) })
				c.review(f)
				f.twice(func(ctx context.Context) {
					got, err := draft(ctx)
					wantIs(t, err, c.err)
					equal(t, "the result", got, c.want)
				})
				count.want(t, 1)
				held, err := f.Operator().GetApproval(t.Context(), &pb.GetApprovalRequest{ApprovalId: f.approvalOf("draft")})
				must(t, err)
				equal(t, "what stays on record", held.GetAction().GetJson(), `{"to":"ann","usd":900}`)
			})
		}
	}
}

func TestAFailureIsNotReviewedButALargeResultIs(t *testing.T) {
	f := start(t)
	wait := f.launch(func(ctx context.Context) error {
		wantSays(t, client.Do(ctx, "broken", new(counter).then(errBoom), client.RequireReview()), "boom")
		got, err := client.Run(ctx, "scan", giving(new(counter), large), client.RequireReview())
		equal(t, "the result", string(got), "cropped")
		return err
	})
	equal(t, "whether the result was shown", bytes.Equal(f.Answer(id, []byte("cropped")), large), true)
	must(t, wait())
}

func TestAnAnswerThatDoesNotFitIsRefusedWhenItIsGiven(t *testing.T) {
	type plan struct {
		Batch int            `json:"batch"`
		At    time.Time      `json:"at"`
		Tags  map[string]int `json:"tags"`
	}
	f := start(t)
	wait := f.launch(func(ctx context.Context) error {
		got, err := client.Ask[plan](ctx, "ask", "how?")
		equal(t, "the answer", got, plan{Batch: 1000, At: time.Date(2031, 5, 6, 7, 8, 9, 0, time.UTC)})
		wantIs(t, errOf(client.Ask[plan](ctx, "declined", "and then?")), client.ErrDenied)
		return err
	})
	f.AwaitWaiting(id)
	const rest = `"at":"2031-05-06T07:08:09Z","tags":null}`
	for _, wrong := range []string{`3`, `null`, `{}`, `{"batch":"3",` + rest, `{"batch":1.5,` + rest, `{"batch":1e30,` + rest,
		`{"batch":1,"more":1,` + rest, `{"batch":1,"at":"tomorrow","tags":{}}`} {
		wantSays(t, f.answer("ask", wrong), "does not fit")
	}
	wantSays(t, f.decide(&pb.DecideApprovalRequest{ApprovalId: f.approvalOf("ask"), Decision: yes}), "needs an answer")
	must(t, f.answer("ask", `{"batch":1e3,`+rest))
	f.Deny(id, "no idea")
	must(t, wait())
}

func TestApprovalsRefuseMisuseBeforeAnyBody(t *testing.T) {
	f := start(t)
	must(t, f.execute(func(ctx context.Context) error {
		stale, forEver := client.StaleAfter(time.Hour), client.ExpiresIn(101*365*day)
		wantIs(t, errOf(client.RequestApproval(ctx, "a", 1, stale)), client.ErrInvalid, "StaleAfter")
		wantIs(t, errOf(client.Ask[int](ctx, "b", 1, stale)), client.ErrInvalid, "StaleAfter")
		wantIs(t, client.Do(ctx, "c", forbidden(t), client.RequireReview(stale)), client.ErrInvalid, "StaleAfter")
		wantIs(t, client.Do(ctx, "d", forbidden(t), client.RequireReview(forEver)), client.ErrInvalid, "hundred years")
		wantIs(t, client.Do(ctx, "e", forbidden(t), client.RequireApproval(hidden{})), client.ErrInvalid, "unexported")
		wantIs(t, client.Do(ctx, "f", forbidden(t), client.RequireApproval(make(chan int))), client.ErrInvalid, "cannot be encoded")
		return nil
	}))
	equal(t, "the count of steps", f.workflow().GetSteps(), 0)
}

func TestADecisionMayHaveFieldsThatTheSDKDoesNotKnow(t *testing.T) {
	f := start(t)
	c := f.dial(wire{reply: func(r *pb.Reply) bool {
		if v := r.GetBeginStep().GetRecorded().GetResult(); v != nil {
			v.Kind = &pb.Value_Json{Json: `{"quorum":2,` + v.GetJson()[1:]}
		}
		return false
	}}.option())
	wait := background(func() error {
		return execute(t.Context(), c, func(ctx context.Context) error { return errOf(client.RequestApproval(ctx, "ask", 1)) })
	})
	f.Approve(id)
	must(t, wait())
}
