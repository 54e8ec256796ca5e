package sidecar_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestSidecarsThatRaceToOpenGiveOneLease(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		all := []*rig{a, a.peer(), a.peer()}
		for round := range 12 { // first to create each, and then to take it again
			id, leases := fmt.Sprint(round/3), make([]string, len(all))
			winner := a.winner(race(all, func(i int, r *rig) error {
				resp, err := r.agent.OpenWorkflow(r.ctx, opening(id))
				leases[i] = resp.GetLease()
				return err
			}), busy)
			a.equal(count(a, id, (*pb.Change).GetExecutionOpened), 1+round%3)
			all[round%len(all)].release(leases[winner])
		}
		a.wantWhole()
	})
}

func TestAReplacedOwnerIsRefusedByTheSidecarThatKnewIt(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b := a.peer()
		// Each is the first that a hears of its workflow after the takeover.
		calls := map[string]func(lease string) error{
			"plain":    func(lease string) error { return try(a, a.agent.BeginStep, plain(lease, "next")) },
			"guarded":  func(lease string) error { return try(a, a.agent.BeginStep, guarded(lease, "next")) },
			"replay":   func(lease string) error { return try(a, a.agent.BeginStep, plain(lease, "done")) },
			"finish":   func(lease string) error { return try(a, a.agent.FinishStep, success(lease, "running", jsonValue("1"))) },
			"memory":   func(lease string) error { return try(a, a.agent.BeginStep, writing(lease, "next", put("k", "1"))) },
			"renew":    a.renew,
			"complete": func(lease string) error { return try(a, a.agent.CloseWorkflow, completion(lease, jsonValue("1"))) },
		}
		for id, call := range calls {
			old := a.open(id)
			a.record(old, "done", jsonValue("1"))
			a.begin(plain(old, "running"))
			s := b.attach() // its break frees the lease, while by a's memory it has long to run
			s.call(callOf(&pb.RenewLeaseRequest{Lease: old}))
			s.cut()
			b.awaitFree(id)
			lease := b.open(id)

			a.refused(call(old), leaseLost)
			b.record(lease, "running", jsonValue("2"))
			a.equal(a.replay(plain(lease, "running")), jsonValue("2"))
			a.equal(a.begin(guarded(lease, "next")).GetAttempt(), uint32(1))
		}
		a.equal(len(a.changes(0)), 0)
		a.wantWhole()
	})
}

func TestAHolderMaySendEachCallToAnotherSidecar(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		all := []*rig{a, a.peer(), a.peer()}
		lease := a.open("w")
		for i := range 6 {
			first, second, third := all[i%3], all[(i+1)%3], all[(i+2)%3]
			req, value := plain(lease, fmt.Sprint(i)), dataValue(noise(uint64(i), 10<<10))
			req.Guarded, req.RequestId = i%2 == 0, fmt.Sprint("request ", i)
			attempt := first.begin(req)
			a.equal(third.begin(req), attempt) // a resend
			finish := success(lease, req.GetStepId(), value)
			finish.Attempt = attempt.GetAttempt()
			a.equal(must(second, second.agent.FinishStep, finish), must(first, first.agent.FinishStep, finish))
			a.equal(third.replay(req), value)
		}
		all[1].complete(lease)
		a.equal(count(a, "w", (*pb.Change).GetStepFinished), 6)
		a.equal(a.workflow("w").GetCrashes(), uint32(0))
		a.wantWhole()
	})
}

func TestARenewalThroughOneSidecarIsHonouredByAnother(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b := a.peer()
		a.pass(time.Hour) // past the grace of their start
		signal := func(id string) {
			must(b, b.agent.SignalWorkflow, &pb.SignalWorkflowRequest{WorkflowId: id, Signal: "go"})
		}
		leases := map[string]string{}
		for _, id := range []string{"signaled", "left alone", "not renewed"} {
			leases[id] = b.open(id) // so b knows when each would have expired
		}
		a.pass(20 * time.Second)
		a.ok(a.renew(leases["signaled"]))
		a.ok(a.renew(leases["left alone"]))
		a.kill()
		signal("signaled")
		signal("not renewed") // which is no renewal

		b.pass(29 * time.Second)
		b.awaitListed("not renewed", statePending)
		for _, id := range []string{"signaled", "left alone"} {
			b.refused(try(b, b.agent.OpenWorkflow, opening(id)), busy)
			b.equal(count(b, id, (*pb.Change).GetExecutionClosed), 0)
		}
		b.pass(time.Second)
		b.open("signaled")
		b.open("left alone")
	})
}

func TestTheLeasesOfADeadSidecarAreExpiredOnceByTheOthers(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b, c := a.peer(), a.peer()
		unary, streamed := a.open("unary"), a.attach().open("streamed")
		key := a.begin(guarded(unary, "pay")).GetIdempotencyKey()
		plainKey := a.begin(plain(streamed, "think")).GetIdempotencyKey()
		a.kill()
		b.refused(try(b, b.agent.OpenWorkflow, opening("streamed")), busy)
		freed := c.attach().await(awaitCall(0, "streamed"))

		b.pass(30 * time.Second)
		b.awaitListed("unary", statePending)
		b.equal(freed().GetAwaitWorkflow().GetState(), statePending)
		b.equal(must(c, c.agent.BeginStep, guarded(b.open("unary"), "pay")).GetUncertain().GetIdempotencyKey(), key)
		b.equal(b.begin(plain(c.open("streamed"), "think")).GetIdempotencyKey(), plainKey)
		for _, id := range []string{"unary", "streamed"} {
			b.equal(count(b, id, (*pb.Change).GetExecutionClosed), 1)
		}
		b.wantWhole()
	})
}

func TestASidecarThatStartsOrStopsLeavesOthersLeasesAlone(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		lease := a.attach().open("w")
		a.begin(guarded(lease, "pay"))
		before := a.workflow("w")
		b := a.peer()
		a.pass(29 * time.Second)
		b.refused(try(b, b.agent.OpenWorkflow, opening("w")), busy)
		b.stop()
		a.equal(a.workflow("w"), before)
		a.refused(try(a, a.agent.OpenWorkflow, opening("w")), busy)
	})
}

func TestABrokenStreamFreesOnlyTheLeasesThatHaveNotMovedOn(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b := a.peer()
		s := a.attach()
		s.open("stayed")
		moved, replaced := s.open("moved"), s.open("replaced")
		a.pass(time.Second)
		b.equal(b.attach().call(callOf(&pb.RenewLeaseRequest{Lease: moved})).GetRenewLease().GetState(), stateRunning)
		b.release(replaced)
		b.open("replaced")

		a.ok(s.CloseSend())
		_, err := drain(s) // it ends after its leases have been seen to
		a.ok(err)
		b.equal(b.awaitFree("stayed"), statePending)
		for _, id := range []string{"moved", "replaced"} {
			b.refused(try(b, b.agent.OpenWorkflow, opening(id)), busy)
		}
	})
}

func TestTheLeasesOfAClientThatCanFailOverOutliveItsStream(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b := a.peer()
		attached, err := a.agent.Attach(metadata.AppendToOutgoingContext(a.ctx, "stepkeep-failover", "true"))
		a.ok(err)
		s := &stream{AgentService_AttachClient: attached, r: a}
		lease := s.open("w")
		s.call(beginCall(1, guarded(lease, "pay")))
		a.ok(s.CloseSend())
		_, err = drain(s)
		a.ok(err)

		b.refused(try(b, b.agent.OpenWorkflow, opening("w")), busy)
		must(b, b.agent.FinishStep, success(lease, "pay", jsonValue("1")))
		b.equal(count(b, "w", (*pb.Change).GetExecutionClosed), 0)
	})
}

func TestAStreamHearsOfACancelAndOfATakeoverThroughAnotherSidecar(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b := a.peer()
		s := a.attach()
		first, second := s.open("canceled"), s.open("taken")
		b.cancel("canceled")
		a.equal(slices.Compact(s.next().GetChangedLeases()), []string{first})
		a.refused(try(a, a.agent.BeginStep, plain(first, "next")), canceled)

		a.pass(time.Minute)
		b.open("taken")
		for !slices.Contains(s.next().GetChangedLeases(), second) {
			a.Log("the canceled workflow's lease has run out too")
		}
		a.refused(a.renew(second), leaseLost)
	})
}

func TestAStreamHearsOfACancelThatItsOwnCallIsFirstToMeet(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b, s := a.peer(), a.attach()
		lease := s.open("w")
		s.batch(beginCall(1, guarded(lease, "quick")), beginCall(2, guarded(lease, "slow")))
		b.cancel("w")
		s.send(finishCall(3, success(lease, "quick", jsonValue("1")))) // whose reply says nothing of the cancel
		defer time.AfterFunc(20*time.Second, s.cut).Stop()
		for len(s.next().GetChangedLeases()) == 0 {
			a.Log("the reply came first")
		}
	})
}

func TestAPlainStepThatRunsIsNotForgottenWhenItsSidecarLosesARace(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b, s := a.peer(), a.attach()
		begin := func(id string) *pb.BeginStepRequest {
			req := plain(s.open(id), "think")
			req.InputHash = []byte("a hash")
			s.call(beginCall(1, req))
			must(b, b.agent.SignalWorkflow, &pb.SignalWorkflowRequest{WorkflowId: id, Signal: "go"}) // a's next commit is a conflict
			return req
		}
		finished := begin("finished")
		must(a, a.agent.FinishStep, success(finished.GetLease(), "think", jsonValue("1")))
		a.equal(b.step("finished", "think").GetStep().GetInputHash(), finished.GetInputHash())

		died := begin("died")
		s.cut()
		b.awaitListed("died", statePending)
		died.Lease = b.open("died")
		a.equal(b.begin(died).GetAttempt(), uint32(2))
	})
}

func TestAnIDThatIsUsedAgainThroughAnotherSidecarIsANewWorkflow(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b := a.peer()
		old := a.open("w")
		key := a.begin(plain(old, "s")).GetIdempotencyKey()
		must(a, a.agent.FinishStep, success(old, "s", jsonValue("1")))
		b.complete(old)
		b.delete("w")
		lease := b.open("w")
		b.record(lease, "other", jsonValue("2")) // its log is now as long as a remembers

		a.equal(a.begin(plain(lease, "s")).GetIdempotencyKey() == key, false)
		a.refused(try(a, a.agent.BeginStep, plain(old, "s")), leaseLost)
		a.wantWhole()
	})
}
