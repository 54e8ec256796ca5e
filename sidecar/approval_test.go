package sidecar_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const (
	yes = pb.Decision_DECISION_APPROVE
	no  = pb.Decision_DECISION_DENY
)

func asking(lease, step string) *pb.BeginStepRequest {
	return &pb.BeginStepRequest{
		Lease:  lease,
		StepId: step,
		Wait:   &pb.BeginStepRequest_Approval{Approval: &pb.ApprovalTerms{Action: jsonValue(`"pay"`)}},
	}
}

func questioning(lease, step string, terms *pb.ApprovalTerms) *pb.BeginStepRequest {
	return &pb.BeginStepRequest{Lease: lease, StepId: step, Wait: &pb.BeginStepRequest_Question{Question: terms}}
}

func deciding(id string, d pb.Decision) *pb.DecideApprovalRequest {
	return &pb.DecideApprovalRequest{ApprovalId: id, Decision: d, DecidedBy: d.String()}
}

func (r *rig) ask(lease, step string) {
	r.Helper()
	if resp := must(r, r.agent.BeginStep, asking(lease, step)); resp.GetWaiting() == nil {
		r.Fatalf("step %q does not wait: %v", step, resp)
	}
}

func (r *rig) approvalOf(id, step string) string {
	r.Helper()
	return r.step(id, step).GetStep().GetApprovalId()
}

// pending returns "workflow/step" for the approvals on every page of a list.
func (r *rig) pending(req *pb.ListApprovalsRequest) (steps []string) {
	r.Helper()
	for {
		page := must(r, r.operator.ListApprovals, req)
		if most := int(req.GetPageSize()); most > 0 && len(page.GetApprovals()) > most {
			r.Errorf("a page of %d has %d approvals", most, len(page.GetApprovals()))
		}
		for _, a := range page.GetApprovals() {
			steps = append(steps, a.GetWorkflowId()+"/"+a.GetStepId())
		}
		req.PageToken = page.GetNextPageToken()
		if req.GetPageToken() == "" {
			return steps
		}
	}
}

func TestABadDecisionLeavesTheApprovalPending(t *testing.T) {
	r := newRig(t)
	must(r, r.agent.BeginStep, questioning(r.open("w"), "q",
		&pb.ApprovalTerms{Action: jsonValue(`"how many?"`), SchemaJson: `{"type": "integer"}`}))
	id, before, one := r.approvalOf("w", "q"), r.workflow("w"), jsonValue("1")
	type decision = pb.DecideApprovalRequest
	for _, c := range []struct {
		req     *decision
		want    refusalKind
		mention string
	}{
		{&decision{ApprovalId: id, Answer: one}, invalid, "DECISION_APPROVE"},
		{&decision{ApprovalId: id, Decision: 3}, invalid, "decision is 3"},
		{&decision{ApprovalId: id, Decision: -1}, invalid, "decision is -1"},
		{&decision{Decision: no}, invalid, "approval_id"},
		{&decision{ApprovalId: id[:len(id)-1], Decision: no}, notFound, "stepkeep approvals"},
		{&decision{ApprovalId: id, Decision: no, DecidedBy: long(257)}, overLimit, "256"},
		{&decision{ApprovalId: id, Decision: no, DecidedBy: "a\nb"}, invalid, "control"},
		{&decision{ApprovalId: id, Decision: no, Reason: long(1025)}, overLimit, "1024"},
		{&decision{ApprovalId: id, Decision: no, Answer: one}, invalid, "only a yes"},
		{&decision{ApprovalId: id, Decision: yes}, invalid, "needs an answer"},
		{&decision{ApprovalId: id, Decision: yes, Answer: &pb.Value{}}, invalid, "answer"},
		{&decision{ApprovalId: id, Decision: yes, Answer: jsonValue("{")}, invalid, "not JSON"},
		{&decision{ApprovalId: id, Decision: yes, Answer: jsonValue("1.5")}, invalid, "does not fit"},
		{&decision{ApprovalId: id, Decision: yes, Answer: dataValue([]byte("1"))}, invalid, "does not fit"},
	} {
		r.refused(try(r, r.operator.DecideApproval, c.req), c.want, c.mention)
	}
	r.equal(r.workflow("w"), before)
	r.equal(r.pending(&pb.ListApprovalsRequest{}), []string{"w/q"})
	must(r, r.operator.DecideApproval, &decision{ApprovalId: id, Decision: yes, Answer: one})
	r.equal(r.step("w", "q").GetResult(), one)
}

func TestAnUploadedAnswerCannotGetPastTheSchema(t *testing.T) {
	r := newRig(t)
	must(r, r.agent.BeginStep, questioning(r.open("w"), "q",
		&pb.ApprovalTerms{Action: jsonValue(`"how many?"`), SchemaJson: `{"type": "integer"}`}))
	answer := func(text string) error {
		blob, err := r.writeBlob("w", true, []byte(`"`+text+`"`))
		r.ok(err)
		return try(r, r.operator.DecideApproval, &pb.DecideApprovalRequest{
			ApprovalId: r.approvalOf("w", "q"),
			Decision:   yes,
			Answer:     blobValue(blob),
		})
	}
	r.refused(answer("several"), invalid, "does not fit")
	r.refused(answer(long(3<<20)), overLimit, "schema")
	r.equal(r.pending(&pb.ListApprovalsRequest{}), []string{"w/q"})
}

func TestBadTermsOpenNoApproval(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		everywhere := func(terms *pb.ApprovalTerms, mention string) {
			r.Helper()
			review := success(lease, "s", jsonValue("1"))
			review.Review = terms
			r.refused(try(r, r.agent.FinishStep, review), invalid, mention)
			terms.Action = jsonValue("1")
			r.refused(try(r, r.agent.BeginStep, questioning(lease, "q", terms)), invalid, mention)
			r.refused(try(r, r.agent.BeginStep, &pb.BeginStepRequest{Lease: lease, StepId: "q", Gate: terms}), invalid, mention)
		}
		for schema, mention := range map[string]string{
			`{"$ref": "#"}`:      "$ref",
			`{"\u0024ref": "#"}`: "$ref",
			`{"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": true}}`: "$ref",
			`{"$dynamicAnchor": "a", "allOf": [{"$dynamicRef": "#a"}]}`:          "$ref",
			`{"pattern": "("}`:                  "schema_json",
			`{`:                                 "schema_json",
			`{"title": "` + long(16<<10) + `"}`: "16384",
		} {
			everywhere(&pb.ApprovalTerms{SchemaJson: schema}, mention)
		}
		everywhere(&pb.ApprovalTerms{ExpiresIn: durationpb.New(-1)}, "expires_in")
		everywhere(&pb.ApprovalTerms{ValidFor: &durationpb.Duration{Seconds: 1 << 40}}, "valid_for")
	})
}

func TestApproveRacedAgainstDenyHasOneWinner(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	for i := range 100 {
		step := fmt.Sprint("s", i)
		r.ask(lease, step)
		id, decisions := r.approvalOf("w", step), []pb.Decision{yes, no}
		var errs [2]error
		var race sync.WaitGroup
		for _, side := range []int{i % 2, 1 - i%2} {
			race.Go(func() { errs[side] = try(r, r.operator.DecideApproval, deciding(id, decisions[side])) })
		}
		race.Wait()
		winner, standing := 0, "approved"
		if errs[0] != nil {
			winner, standing = 1, "denied"
		}
		r.ok(errs[winner])
		r.refused(errs[1-winner], conflict, "already "+standing, decisions[winner].String())

		before := r.workflow("w")
		again := must(r, r.operator.DecideApproval, deciding(id, decisions[winner])).GetApproval()
		r.equal(again.GetState().String(), "APPROVAL_STATE_"+strings.ToUpper(standing))
		r.equal(r.workflow("w"), before)
		outcome := r.step("w", step)
		r.equal([]bool{outcome.GetResult() != nil, outcome.GetError().GetCode() == "denied"}, []bool{winner == 0, winner == 1})
	}
	r.wantWhole()
}

func TestApprovalsArePagedOldestFirst(t *testing.T) {
	r := newRig(t)
	leases := map[string]string{"a": r.open("a"), "b": r.open("b")}
	all := []string{"b/z", "a/y", "b/x", "a/w", "a/v", "b/u", "a/t"}
	for _, name := range all {
		r.ask(leases[name[:1]], name[2:])
		r.pass(time.Millisecond)
	}
	for _, size := range []uint32{0, 1, 2, 7, 1 << 31} {
		r.equal(r.pending(&pb.ListApprovalsRequest{PageSize: size}), all)
		r.equal(r.pending(&pb.ListApprovalsRequest{PageSize: size, WorkflowId: "b"}), []string{"b/z", "b/x", "b/u"})
	}

	// Decisions between two pages make the second skip nothing.
	token := must(r, r.operator.ListApprovals, &pb.ListApprovalsRequest{PageSize: 2}).GetNextPageToken()
	must(r, r.operator.DecideApproval, deciding(r.approvalOf("b", "z"), yes))
	must(r, r.operator.DecideApproval, deciding(r.approvalOf("b", "x"), no))
	r.equal(r.pending(&pb.ListApprovalsRequest{PageSize: 2, PageToken: token}), all[3:])

	gone := r.approvalOf("a", "y")
	r.cancel("a")
	r.equal(r.pending(&pb.ListApprovalsRequest{}), []string{"b/u"})
	r.refused(try(r, r.operator.DecideApproval, deciding(gone, yes)), conflict, "withdrawn")
	r.delete("a")
	r.refused(try(r, r.operator.GetApproval, &pb.GetApprovalRequest{ApprovalId: gone}), notFound)
	r.refused(try(r, r.operator.ListApprovals, &pb.ListApprovalsRequest{WorkflowId: "a"}), notFound)
	r.refused(try(r, r.operator.ListApprovals, &pb.ListApprovalsRequest{PageToken: "!"}), invalid, "page_token")
	r.wantWhole()
}

func TestFirstPageOfApprovalsCostsTheSameHoweverManyWorkflowsHaveFinished(t *testing.T) {
	r := newRig(t)
	r.ask(r.open("w"), "ok")
	cost := func() int64 {
		before := r.store.reads.Load()
		r.equal(r.pending(&pb.ListApprovalsRequest{}), []string{"w/ok"})
		return r.store.reads.Load() - before
	}
	alone := cost()
	for i := range 200 {
		id := fmt.Sprint("done", i)
		lease := r.open(id)
		r.ask(lease, "ok")
		must(r, r.operator.DecideApproval, deciding(r.approvalOf(id, "ok"), yes))
		r.complete(lease)
	}
	if among := cost(); among != alone || alone == 0 {
		t.Errorf("the page took %d reads at first, and %d after 200 workflows had finished", alone, among)
	}
}

func TestAnApprovalIsShownToNobodyBeforeItsSync(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	listed := func(id string, n int) func() (bool, error) {
		return func() (bool, error) {
			resp, err := r.operator.ListApprovals(r.ctx, &pb.ListApprovalsRequest{WorkflowId: id})
			return len(resp.GetApprovals()) == n, err
		}
	}
	hiddenUntilSynced(r, func() error { return try(r, r.agent.BeginStep, asking(lease, "ok")) }, map[string]func() (bool, error){
		"ListApprovals":               listed("", 1),
		"ListApprovals of a workflow": listed("w", 1),
	})

	id := r.approvalOf("w", "ok")
	decide := func() error { return try(r, r.operator.DecideApproval, deciding(id, yes)) }
	hiddenUntilSynced(r, decide, map[string]func() (bool, error){
		"a resend":      func() (bool, error) { return true, decide() },
		"ListApprovals": listed("", 0),
		"GetApproval": func() (bool, error) {
			resp, err := r.operator.GetApproval(r.ctx, &pb.GetApprovalRequest{ApprovalId: id})
			return resp.GetApproval().GetDecidedBy() != "", err
		},
		"AwaitStep": func() (bool, error) {
			return true, try(r, r.agent.AwaitStep, &pb.AwaitStepRequest{Lease: lease, StepId: "ok"})
		},
		"BeginStep": func() (bool, error) {
			resp, err := r.agent.BeginStep(r.ctx, asking(lease, "ok"))
			return resp.GetRecorded() != nil, err
		},
	})
}
