package sidecar_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
)

// memoryLog is the log of the namespace "ns".
const memoryLog = "\x01ns"

func deletion(key string) *pb.MemoryWrite {
	return &pb.MemoryWrite{Namespace: "ns", Key: key, Change: &pb.MemoryWrite_Delete{Delete: true}}
}

func reversion(key string, to uint64) *pb.MemoryWrite {
	return &pb.MemoryWrite{Namespace: "ns", Key: key, Change: &pb.MemoryWrite_RevertTo{RevertTo: to}}
}

func (r *rig) follow(after uint64) pb.MemoryService_WatchMemoryClient {
	ctx, cancel := context.WithCancel(r.ctx)
	r.Cleanup(cancel)
	feed, err := r.memory.WatchMemory(ctx, &pb.WatchMemoryRequest{Namespace: "ns", AfterSequence: after, Follow: true})
	r.ok(err)
	return feed
}

func TestEveryVersionOfAKeyStaysReadable(t *testing.T) {
	r := newRig(t)
	const exact = "\r\n{\"n\": 1.50, \"big\": 12345678901234567890123} "
	for i, w := range []*pb.MemoryWrite{put("k", exact), put("k", "null"), deletion("k"), reversion("k", 1), reversion("k", 3)} {
		r.equal(r.write(w).GetVersion(), uint64(i+1))
	}
	r.equal(r.write(deletion("k")).GetVersion(), uint64(5))
	r.refused(try(r, r.memory.WriteMemory, &pb.WriteMemoryRequest{Write: reversion("k", 6)}), notFound, "no version 6")
	r.losePower()

	r.refused(try(r, r.memory.GetMemory, &pb.GetMemoryRequest{Namespace: "ns", Key: "k"}), notFound, "stepkeep memory history ns k")
	feed := r.changes(0)
	r.equal(each(feed, (*pb.Memory).GetJson), []string{exact, "null", "", exact, ""})
	r.equal(each(feed, (*pb.Memory).GetDeleted), []bool{false, false, true, false, true})
	for i, m := range feed {
		r.equal(must(r, r.memory.GetMemory, &pb.GetMemoryRequest{Namespace: "ns", Key: "k", Version: m.GetVersion()}).GetMemory(), m)
		r.equal(len(r.changes(m.GetSequence())), len(feed)-i-1)
	}
	r.wantWhole()
}

func TestTheListsOfMemoryArePagedInOrder(t *testing.T) {
	r := newRig(t)
	for _, key := range []string{"b/2", "é", "b", "a", "b/1", "gone", "b", "b/3", "b"} {
		r.write(put(key, "1"))
	}
	r.write(deletion("gone"))
	for _, name := range []string{"ns2", "n", "é"} {
		must(r, r.memory.GovernNamespace, &pb.GovernNamespaceRequest{Namespace: name, Governed: new(true)})
	}
	for _, size := range []uint32{0, 1, 2, 1 << 31} {
		for prefix, want := range map[string]string{"": "[a b b/1 b/2 b/3 é]", "b/": "[b/1 b/2 b/3]", "g": "[]"} {
			req := &pb.ListMemoryRequest{Namespace: "ns", Prefix: prefix, PageSize: size}
			r.equal(fmt.Sprint(each(pages(r, r.memory.ListMemory, req, &req.PageToken, (*pb.ListMemoryResponse).GetMemories),
				(*pb.Memory).GetKey)), want)
		}
		history := &pb.ListMemoryVersionsRequest{Namespace: "ns", Key: "b", PageSize: size}
		versions := pages(r, r.memory.ListMemoryVersions, history, &history.PageToken, (*pb.ListMemoryVersionsResponse).GetMemories)
		r.equal(each(versions, (*pb.Memory).GetVersion), []uint64{3, 2, 1})
		r.equal(each(versions, (*pb.Memory).GetJson), []string{"", "", ""})
		all := &pb.ListNamespacesRequest{PageSize: size}
		r.equal(pages(r, r.memory.ListNamespaces, all, &all.PageToken, (*pb.ListNamespacesResponse).GetNamespaces), []*pb.Namespace{
			{
				Name:     "n",
				Governed: true,
				Sequence: 1,
			}, {Name: "ns", Keys: 6, Sequence: 10}, {Name: "ns2", Governed: true, Sequence: 1}, {Name: "é", Governed: true, Sequence: 1},
		})
	}
	r.equal(len(r.list(&pb.ListWorkflowsRequest{})), 0)
}

func TestManyWritersOfOneNamespaceLoseAndDoubleNothingAndTheFeedSkipsNothing(t *testing.T) {
	const writers, writes = 12, 12
	r := newRig(t)
	feed := r.follow(0) // before the namespace exists
	var answers sync.Map
	var g errgroup.Group
	for writer := range writers {
		lease := r.open(fmt.Sprint(writer))
		for i := range 2 * writes { // each is sent twice, and the copies race
			step, value := fmt.Sprint(i/2), fmt.Sprint(writer*writes+i/2)
			g.Go(func() (err error) {
				var answer string
				if writer%3 == 0 {
					var resp *pb.WriteMemoryResponse
					resp, err = r.memory.WriteMemory(r.ctx, &pb.WriteMemoryRequest{Write: put("k", value), RequestId: value})
					answer = fmt.Sprintf(`{"version":%d}`, resp.GetVersion())
				} else {
					other := &pb.MemoryWrite{Namespace: "other", Key: "k", Change: &pb.MemoryWrite_Json{Json: value}}
					if err := try(r, r.agent.BeginStep, writing(lease, "other "+step, other)); err != nil {
						return err
					}
					var resp *pb.BeginStepResponse
					resp, err = r.agent.BeginStep(r.ctx, writing(lease, step, put("k", value)))
					answer = resp.GetRecorded().GetResult().GetJson()
				}
				if first, twice := answers.LoadOrStore(value, answer); twice && first != answer {
					t.Errorf("write %s got %s and %s", value, first, answer)
				}
				return err
			})
		}
	}
	var followed []*pb.Memory
	r.ok(g.Wait())
	for len(followed) < writers*writes {
		news, err := feed.Recv()
		r.ok(err)
		followed = append(followed, news.GetChanges()...)
	}
	for i, m := range followed {
		answer, _ := answers.Load(m.GetJson())
		r.equal([]any{m.GetVersion(), answer}, []any{uint64(i + 1), fmt.Sprintf(`{"version":%d}`, i+1)})
	}
	r.losePower()
	r.equal(r.changes(0), followed)
	r.wantWhole()
}

func TestAStepThatCountsOnAVersionThatIsGoneFailsAndWritesNothing(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	onVersion := func(step string, version uint64) *pb.Outcome {
		w := put("k", `"`+step+`"`)
		w.IfVersion = &version
		return must(r, r.agent.BeginStep, writing(lease, step, w)).GetRecorded()
	}
	r.equal(onVersion("too early", 1).GetError().GetCode(), "conflict")
	r.equal(must(r, r.memory.ListNamespaces, &pb.ListNamespacesRequest{}), &pb.ListNamespacesResponse{})
	r.equal(onVersion("first", 0).GetResult(), jsonValue(`{"version":1}`))
	r.equal(onVersion("too early", 1).GetError().GetCode(), "conflict")
	r.equal(onVersion("too late", 0).GetError().GetCode(), "conflict")
	r.equal(each(r.changes(0), (*pb.Memory).GetStepId), []string{"first"})
	r.wantWhole()
}

func TestOneOfTheApprovalsThatRaceOnOneBaseTakesEffect(t *testing.T) {
	const rounds, rivals = 8, 4
	r := newRig(t)
	r.govern(true)
	for round := range uint64(rounds) {
		var approvals [rivals]string
		for i := range rivals {
			if w, id := put("k", fmt.Sprint(i)), fmt.Sprint(round, "-", i); i%2 == 0 {
				approvals[i] = r.write(w).GetApprovalId()
			} else {
				must(r, r.agent.BeginStep, writing(r.open(id), "s", w))
				approvals[i] = r.approvalOf(id, "s")
			}
		}
		r.equal(len(r.changes(0)), int(round))
		var errs [rivals]error
		var deciders sync.WaitGroup
		for i, id := range approvals {
			deciders.Go(func() { errs[i] = try(r, r.operator.DecideApproval, deciding(id, yes)) })
		}
		deciders.Wait()

		winner, now := slices.Index(errs[:], nil), r.get("k")
		r.equal([]any{now.GetVersion(), now.GetJson(), now.GetApprovalId()}, []any{round + 1, fmt.Sprint(winner), approvals[winner]})
		for i, id := range approvals {
			if i != winner {
				r.refused(errs[i], conflict, "nothing was written")
				lost := must(r, r.operator.GetApproval, &pb.GetApprovalRequest{ApprovalId: id}).GetApproval()
				r.equal(lost.GetState(), pb.ApprovalState_APPROVAL_STATE_STALE)
				r.equal(r.step(lost.GetWorkflowId(), lost.GetStepId()).GetError().GetCode(), "conflict")
			}
		}
	}
	r.wantWhole()
}

func TestAResendOfAStagedWriteWritesNothing(t *testing.T) {
	for name, meanwhile := range map[string]func(r *rig, approval string){
		"pending": func(*rig, string) {},
		"denied":  func(r *rig, approval string) { must(r, r.operator.DecideApproval, deciding(approval, no)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.govern(true)
			req := &pb.WriteMemoryRequest{Write: put("k", "1"), RequestId: "once"}
			staged := must(r, r.memory.WriteMemory, req)
			meanwhile(r, staged.GetApprovalId())
			r.govern(false)
			r.equal(must(r, r.memory.WriteMemory, req), staged)
			r.equal(len(r.changes(0)), 0)
		})
	}
}

func TestAWriteToMemoryIsShownToNobodyBeforeItsSync(t *testing.T) {
	for name, write := range map[string]func(r *rig, lease string) error{
		"as a step": func(r *rig, lease string) error { return try(r, r.agent.BeginStep, writing(lease, "s", put("k", "2"))) },
		"from outside": func(r *rig, _ string) error {
			return try(r, r.memory.WriteMemory, &pb.WriteMemoryRequest{Write: put("k", "2"), RequestId: "once"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write(put("k", "1"))
			lease, feed := r.open("w"), r.follow(0)
			_, err := feed.Recv()
			r.ok(err)
			hiddenUntilSynced(r, func() error { return write(r, lease) }, map[string]func() (bool, error){
				"a resend": func() (bool, error) { return true, write(r, lease) },
				"the feed": func() (bool, error) {
					_, err := feed.Recv()
					return true, err
				},
				"a new feed": func() (bool, error) { return len(r.changes(0)) == 2, nil },
				"GetMemory":  func() (bool, error) { return r.get("k").GetVersion() == 2, nil },
				"ListMemory": func() (bool, error) {
					resp, err := r.memory.ListMemory(r.ctx, &pb.ListMemoryRequest{Namespace: "ns"})
					return err == nil && resp.GetMemories()[0].GetVersion() == 2, err
				},
			})
		})
	}
}

func TestTheFeedStopsAtDamageAndNeverGoesPastIt(t *testing.T) {
	r := newRig(t)
	for _, key := range []string{"a", "b", "c"} {
		r.write(put(key, "1"))
	}
	r.overwriteIn(memoryLog, journal.Events, eventKey(2), []byte("junk"))
	news, err := drain(r.follow(0))
	r.refused(err, damaged, `namespace "ns"`, "stepkeep verify")
	for _, some := range news {
		r.equal(each(some.GetChanges(), (*pb.Memory).GetKey), []string{"a"})
	}
	r.refused(try(r, r.memory.GetMemory, &pb.GetMemoryRequest{Namespace: "ns", Key: "b"}), damaged)
	finding := r.damage()[""]
	r.equal([]any{finding.GetNamespace(), finding.GetDamagedSequence()}, []any{"ns", uint64(2)})
	r.write(put("b", "2"))
	r.equal(each(r.changes(2), (*pb.Memory).GetKey), []string{"c", "b"})
}

func TestStoppingTheSidecarEndsTheFeedAsUnavailable(t *testing.T) {
	r := newRig(t)
	r.write(put("k", "1"))
	feed := r.follow(0)
	_, err := feed.Recv()
	r.ok(err)
	r.stop()
	_, err = feed.Recv()
	r.refused(err, unavailable)
}
