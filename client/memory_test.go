package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// inAndOut runs a test with a workflow's context, and with a plain one.
func inAndOut(t *testing.T, test func(f *fixture, with func(*client.Client, func(context.Context)))) {
	t.Run("inside", func(t *testing.T) {
		test(start(t), func(c *client.Client, fn func(context.Context)) {
			ok(t, execute(t.Context(), c, func(ctx context.Context) error {
				fn(ctx)
				return nil
			}))
		})
	})
	t.Run("outside", func(t *testing.T) {
		test(start(t), func(_ *client.Client, fn func(context.Context)) { fn(t.Context()) })
	})
}

// versions returns a function that checks a list, where "k-2" is a deletion and "k+2" is not.
func versions(t *testing.T, want string) func([]client.MemoryVersion, error) {
	return func(list []client.MemoryVersion, err error) {
		t.Helper()
		ok(t, err)
		var got []string
		for _, v := range list {
			got = append(got, fmt.Sprint(v.Key, map[bool]string{true: "-", false: "+"}[v.Deleted], v.Version))
		}
		equal(t, "the versions", strings.Join(got, " "), want)
	}
}

func version(t *testing.T, want int64) func(int64, error) {
	return func(got int64, err error) {
		t.Helper()
		ok(t, err)
		equal(t, "the version", got, want)
	}
}

func useEveryMethod(ctx context.Context, t *testing.T, m *client.Memory) {
	var got any
	wantIs(t, errOf(m.Get(ctx, "a/k", &got)), client.ErrNotFound)
	versions(t, "")(m.List(ctx, ""))
	version(t, 1)(m.Put(ctx, "a/k", json.Number("12345678901234567890"), client.IfVersion(0)))
	wantIs(t, errOf(m.Put(ctx, "a/k", 2, client.IfVersion(0))), client.ErrConflict)
	version(t, 2)(m.Put(ctx, "a/k", nil, client.IfVersion(1)))
	version(t, 2)(m.Get(ctx, "a/k", &got))
	equal(t, "a null", got, nil)
	version(t, 1)(m.Put(ctx, "b", strings.Repeat("<", 700<<10)))
	var long string
	version(t, 1)(m.Get(ctx, "b", &long))
	equal(t, "the length of a long value", len(long), 700<<10)
	versions(t, "a/k+2")(m.List(ctx, "a/"))

	version(t, 3)(m.Delete(ctx, "a/k"))
	wantIs(t, errOf(m.Get(ctx, "a/k", &got)), client.ErrNotFound)
	versions(t, "b+1")(m.List(ctx, ""))
	wantIs(t, errOf(m.Revert(ctx, "a/k", 9)), client.ErrNotFound)
	version(t, 4)(m.Revert(ctx, "a/k", 1, client.IfVersion(0)))
	version(t, 4)(m.Get(ctx, "a/k", &got))
	equal(t, "the value", got, any(json.Number("12345678901234567890")))
	versions(t, "a/k+4 a/k-3 a/k+2 a/k+1")(m.History(ctx, "a/k"))
	wantIs(t, errOf(m.Get(ctx, "a/k", new(bool))), client.ErrInvalid, "does not fit")
}

func TestMemoryKeepsVersionsOutsideAWorkflow(t *testing.T) {
	useEveryMethod(t.Context(), t, start(t).Client().Memory("agent"))
}

func TestAReplayReadsWhatTheFirstRunReadAndWritesNothing(t *testing.T) {
	f := start(t)
	m := f.Client().Memory("agent")
	f.twice(func(ctx context.Context) { useEveryMethod(ctx, t, m) })
	history, err := m.History(t.Context(), "b")
	versions(t, "b+1")(history, err)
	equal(t, "the writer", history[0].Workflow, id)
}

func TestMemoryRefusesWhatItCannotKeepAndHaltsNothing(t *testing.T) {
	inAndOut(t, func(f *fixture, with func(*client.Client, func(context.Context))) {
		m := f.Client().Memory("agent")
		with(f.Client(), func(ctx context.Context) {
			for i, err := range []error{
				errOf(f.Client().Memory("").Put(ctx, "k", 1)), errOf(f.Client().Memory("\xff").List(ctx, "")),
				errOf(m.Put(ctx, "", 1)), errOf(m.Get(ctx, "", new(int))), errOf(m.History(ctx, "")), errOf(m.Delete(ctx, "\xff")), errOf(m.Get(ctx, "a\n", new(int))),
				errOf(m.Put(ctx, "k", func() {})), errOf(m.Put(ctx, "k", hidden{1})), errOf(m.Put(ctx, "k", strings.Repeat("x", 1<<20))),
				errOf(m.Revert(ctx, "k", 0)), errOf(m.Revert(ctx, "k", -1)), errOf(m.Put(ctx, "k", 1, client.IfVersion(-1))),
			} {
				if !errors.Is(err, client.ErrInvalid) {
					f.t.Errorf("call %d gave %v, want ErrInvalid", i, err)
				}
			}
			versions(f.t, "")(m.List(ctx, ""))
		})
	})
}

func TestAWriteWhoseReplyIsLostHappensOnce(t *testing.T) {
	inAndOut(t, func(f *fixture, with func(*client.Client, func(context.Context))) {
		var replies counter
		c := f.dial(wire{reply: first(&replies, func(r *pb.Reply) bool { return r.GetBeginStep() != nil })}.option(),
			client.GRPCOptions(grpc.WithChainUnaryInterceptor(
				func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
					err := invoke(ctx, method, req, reply, conn, opts...)
					if method == pb.MemoryService_WriteMemory_FullMethodName && replies.Add(1) == 1 {
						return errUnavailable
					}
					return err
				})))
		with(c, func(ctx context.Context) { version(f.t, 1)(c.Memory("agent").Put(ctx, "k", 1, client.IfVersion(0))) })
		replies.want(f.t, 2)
		versions(f.t, "k+1")(c.Memory("agent").History(t.Context(), "k"))
	})
}

func TestAWriteInABodyIsNotRepeatedByARetry(t *testing.T) {
	f := start(t)
	m := f.Client().Memory("agent")
	must(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "learn", func(ctx context.Context) error {
			version(t, 1)(m.Put(ctx, "k", 1))
			return []error{errBoom, nil}[client.Step(ctx).Attempt-1]
		}, quickly)
	}))
}

func TestAnotherValueOnAReplayIsAMismatch(t *testing.T) {
	f := start(t)
	m := f.Client().Memory("agent")
	f.partly(func(ctx context.Context) { version(t, 1)(m.Put(ctx, "k", 1)) })
	wantIs(t, f.execute(func(ctx context.Context) error { return errOf(m.Put(ctx, "k", 2)) }), client.ErrMismatch)
}

func TestAGovernedWriteTakesEffectOnlyOnAYesToItsBase(t *testing.T) {
	inAndOut(t, func(f *fixture, with func(*client.Client, func(context.Context))) {
		t, m := f.t, f.Client().Memory("rules")
		govern := func(on bool) {
			ok(t, errOf(pb.NewMemoryServiceClient(f.Client().Conn()).GovernNamespace(t.Context(), &pb.GovernNamespaceRequest{Namespace: "rules", Governed: &on})))
		}
		govern(true)
		with(f.Client(), func(ctx context.Context) {
			put := func(v string, meanwhile func(workflowID string)) error {
				wait := background(func() error { return errOf(m.Put(ctx, "k", v, client.ApproveWithin(time.Hour))) })
				var page *pb.ListApprovalsResponse
				poll.Until(t, "an approval is pending", func() bool {
					page, _ = f.Operator().ListApprovals(t.Context(), &pb.ListApprovalsRequest{})
					return len(page.GetApprovals()) == 1
				})
				meanwhile(page.GetApprovals()[0].GetWorkflowId())
				return wait()
			}
			wantIs(t, put("denied", func(w string) { f.Deny(w, "no") }), client.ErrDenied)
			wantIs(t, put("late", func(string) { f.Skip(day) }), client.ErrExpired)
			ok(t, put("wanted", func(w string) {
				wantIs(t, errOf(m.Get(t.Context(), "k", new(string))), client.ErrNotFound)
				f.Restart()
				equal(t, "whether the diff has the value", strings.Contains(string(f.Approve(w)), "wanted"), true)
			}))
			wantIs(t, put("overtaken", func(w string) {
				govern(false)
				version(t, 2)(m.Put(t.Context(), "k", "direct"))
				page, err := f.Operator().ListApprovals(t.Context(), &pb.ListApprovalsRequest{WorkflowId: w})
				must(t, err)
				wantSays(t, f.decide(&pb.DecideApprovalRequest{ApprovalId: page.GetApprovals()[0].GetApprovalId(), Decision: yes}), "version")
			}), client.ErrConflict)
		})
		versions(t, "k+2 k+1")(m.History(t.Context(), "k"))
	})
}

func TestWatchMissesAndRepeatsNothingAcrossARestart(t *testing.T) {
	f := start(t)
	m, ctx := f.Client().Memory("agent"), t.Context()
	version(t, 1)(m.Put(ctx, "k", 1))
	var seen []client.MemoryVersion
	var count atomic.Int32
	wait := background(func() error {
		return f.dial().Memory("agent").Watch(ctx, -1, func(v client.MemoryVersion) error {
			seen = append(seen, v)
			return map[int32]error{4: errBoom}[count.Add(1)]
		})
	})
	version(t, 2)(m.Put(ctx, "k", 2))
	poll.Until(t, "it has seen both", func() bool { return count.Load() == 2 })
	f.Restart()
	version(t, 3)(m.Delete(ctx, "k"))
	version(t, 1)(m.Put(ctx, "other", 3))
	wantIs(t, wait(), errBoom)
	versions(t, "k+1 k+2 k-3 other+1")(seen, nil)
	equal(t, "a value", string(seen[1].Value), "2")

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	wantIs(t, m.Watch(ctx, seen[2].Sequence, func(v client.MemoryVersion) error {
		equal(t, "the change after the third", v, seen[3])
		stop()
		return nil
	}), context.Canceled)
}
