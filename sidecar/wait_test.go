package sidecar_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func receiving(lease, step, signal string) *pb.BeginStepRequest {
	return &pb.BeginStepRequest{Lease: lease, StepId: step, Wait: &pb.BeginStepRequest_Receive{Receive: &pb.Receive{Signal: signal}}}
}

func signaling(signal, value string) *pb.SignalWorkflowRequest {
	return &pb.SignalWorkflowRequest{WorkflowId: "w", Signal: signal, Value: jsonValue(value)}
}

func TestAmountsOutOfRangeAreRefusedEverywhere(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		everywhere := func(unit string, amount float64, want refusalKind, mention string) {
			r.Helper()
			budgets := map[string]float64{unit: amount}
			child := &pb.BeginStepRequest_StartChild{StartChild: &pb.StartChild{Name: "n", Budgets: budgets}}
			for _, err := range []error{
				try(r, r.agent.RecordSpend, &pb.RecordSpendRequest{Lease: lease, StepId: "s", Unit: unit, Amount: amount}),
				try(r, r.operator.SetBudget, &pb.SetBudgetRequest{WorkflowId: "w", Unit: unit, Limit: amount}),
				try(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "new", Budgets: budgets}),
				try(r, r.agent.StartWorkflow, &pb.StartWorkflowRequest{WorkflowId: "new", Name: "n", Budgets: budgets}),
				try(r, r.agent.BeginStep, &pb.BeginStepRequest{Lease: lease, StepId: "c", Wait: child}),
			} {
				r.refused(err, want, mention)
			}
		}
		for _, amount := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), -1e-9, 1e15 + 1} {
			everywhere("usd", amount, invalid, "must be from 0")
		}
		everywhere("", 1, invalid, "unit")
		everywhere(long(257), 1, overLimit, "256")
	})
}

func TestAWorkflowHasAtMost16Units(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	spend := func(unit string) error {
		return try(r, r.agent.RecordSpend, &pb.RecordSpendRequest{Lease: lease, StepId: "s", Unit: unit, Amount: 1})
	}
	for i := range 16 {
		r.ok(spend(fmt.Sprint(i)))
	}
	r.refused(spend("more"), overLimit, "16")
	r.refused(try(r, r.operator.SetBudget, &pb.SetBudgetRequest{WorkflowId: "w", Unit: "more", Limit: 1}), overLimit, "16")
	r.ok(spend("0"))
}

func TestBadStartsSignalsAndWaitsAreRefused(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		type (
			start  = pb.StartWorkflowRequest
			signal = pb.SignalWorkflowRequest
			work   = pb.AwaitWorkRequest
		)
		begin := func(change func(*pb.BeginStepRequest)) error {
			req := receiving(lease, "wait", "go")
			change(req)
			return try(r, r.agent.BeginStep, req)
		}
		for mention, err := range map[string]error{
			"workflow ID is empty": try(r, r.agent.StartWorkflow, &start{Name: "n"}),
			"name is empty":        try(r, r.agent.StartWorkflow, &start{WorkflowId: "new"}),
			"input.json":           try(r, r.agent.StartWorkflow, &start{WorkflowId: "new", Name: "n", Input: jsonValue("{")}),
			"2200": try(r, r.agent.StartWorkflow, &start{
				WorkflowId: "new",
				Name:       "n",
				StartTime:  timestamppb.New(epoch.AddDate(500, 0, 0)),
			}),
			"start_time": try(r, r.agent.StartWorkflow, &start{
				WorkflowId: "new",
				Name:       "n",
				StartTime:  &timestamppb.Timestamp{Nanos: -1},
			}),
			"signal is empty":        try(r, r.agent.SignalWorkflow, &signal{WorkflowId: "w"}),
			"control character":      try(r, r.agent.SignalWorkflow, signaling("a\x00", "1")),
			"value.json":             try(r, r.agent.SignalWorkflow, signaling("go", "NaN")),
			"registrations is empty": try(r, r.agent.AwaitWork, &work{Limit: 1}),
			"name is":                try(r, r.agent.AwaitWork, &work{Limit: 1, Registrations: []*pb.Registration{{}}}),
			"no body":                begin(func(req *pb.BeginStepRequest) { req.Guarded = true }),
			"timeout":                begin(func(req *pb.BeginStepRequest) { req.GetReceive().Timeout = durationpb.New(-time.Second) }),
			"signal is":              begin(func(req *pb.BeginStepRequest) { req.GetReceive().Signal = "" }),
			"sleep": begin(func(req *pb.BeginStepRequest) {
				req.Wait = &pb.BeginStepRequest_Sleep{Sleep: durationpb.New(math.MaxInt64)}
			}),
			"the action is missing": begin(func(req *pb.BeginStepRequest) { req.Wait = &pb.BeginStepRequest_Approval{} }),
		} {
			r.refused(err, invalid, mention)
		}
		for mention, err := range map[string]error{
			"version":           try(r, r.agent.StartWorkflow, &start{WorkflowId: "new", Name: "n", Version: long(257)}),
			"17 labels":         try(r, r.agent.StartWorkflow, &start{WorkflowId: "new", Name: "n", Labels: labels(17, 2)}),
			"signal":            try(r, r.agent.SignalWorkflow, signaling(long(257), "1")),
			"dedup_id":          try(r, r.agent.SignalWorkflow, &signal{WorkflowId: "w", Signal: "go", DedupId: long(257)}),
			"257 registrations": try(r, r.agent.AwaitWork, &work{Limit: 1, Registrations: make([]*pb.Registration, 257)}),
		} {
			r.refused(err, overLimit, mention)
		}
		r.refused(try(r, r.agent.SignalWorkflow, &signal{WorkflowId: "new", Signal: "go"}), notFound)
		r.refused(try(r, r.operator.SetBudget, &pb.SetBudgetRequest{WorkflowId: "new", Unit: "usd"}), notFound)
	})
}

func TestTheSignalAfter10000UndeliveredIsRefusedUntilOneIsTaken(t *testing.T) {
	if !fullSize {
		t.Skip("set STEPKEEP_LONG=1 to send 10,000 signals")
	}
	r := newRig(t)
	lease := r.open("w")
	var senders errgroup.Group
	senders.SetLimit(16)
	for range 10_000 {
		senders.Go(func() error { return try(r, r.agent.SignalWorkflow, signaling("go", "1")) })
	}
	r.ok(senders.Wait())
	r.refused(try(r, r.agent.SignalWorkflow, signaling("other", "1")), overLimit, "10000")

	// One that a step waits for does not stay in the queue.
	must(r, r.agent.BeginStep, receiving(lease, "stop", "stop"))
	must(r, r.agent.SignalWorkflow, signaling("stop", "2"))
	r.equal(r.replay(receiving(lease, "go", "go")), jsonValue("1"))
	must(r, r.agent.SignalWorkflow, signaling("other", "1"))
	r.equal(r.workflow("w").GetQueuedSignals(), uint32(10_000))
	r.wantWhole()
}

func TestCallsThatStartWaitAndSpendAreSafeToRepeat(t *testing.T) {
	type (
		agent    = pb.AgentServiceClient
		operator = pb.OperatorServiceClient
	)
	r := newRig(t)
	start := &pb.StartWorkflowRequest{WorkflowId: "w", Name: "n", Input: jsonValue("1"), Budgets: map[string]float64{"usd": 5}}
	r.equal(must(r, r.agent.StartWorkflow, start).GetCreated(), true)
	r.equal(repeat(r, &r.agent, agent.StartWorkflow, start).GetCreated(), false)
	lease := repeat(r, &r.agent, agent.OpenWorkflow, &pb.OpenWorkflowRequest{
		WorkflowId: "w",
		Name:       "n",
		Offered:    true,
		RequestId:  "open",
	}).GetLease()

	signal := signaling("go", "7")
	signal.DedupId = "once"
	r.equal(must(r, r.agent.SignalWorkflow, signal).GetDuplicate(), false)
	r.equal(repeat(r, &r.agent, agent.SignalWorkflow, signal).GetDuplicate(), true)
	r.equal(repeat(r, &r.agent, agent.BeginStep, receiving(lease, "first", "go")).GetRecorded().GetResult(), jsonValue("7"))
	r.equal(repeat(r, &r.agent, agent.BeginStep, receiving(lease, "second", "go")).GetWaiting(), &pb.Waiting{})

	repeat(r, &r.agent, agent.BeginStep, asking(lease, "ok"))
	repeat(r, &r.operator, operator.DecideApproval, deciding(r.approvalOf("w", "ok"), no))
	r.begin(plain(lease, "draft"))
	held := success(lease, "draft", jsonValue("1"))
	held.Review, held.Attempt = &pb.ApprovalTerms{}, 1
	repeat(r, &r.agent, agent.FinishStep, held)
	edit := &pb.DecideApprovalRequest{ApprovalId: r.approvalOf("w", "draft"), Decision: yes, Answer: jsonValue("2")}
	repeat(r, &r.operator, operator.DecideApproval, edit)
	edit.Answer = jsonValue("3")
	r.refused(try(r, r.operator.DecideApproval, edit), conflict)

	r.equal(repeat(r, &r.agent, agent.RecordSpend, &pb.RecordSpendRequest{
		Lease:     lease,
		StepId:    "draft",
		Unit:      "usd",
		Amount:    2,
		RequestId: "spend",
	}).GetSpent(), 2.0)
	repeat(r, &r.operator, operator.SetBudget, &pb.SetBudgetRequest{WorkflowId: "w", Unit: "usd", Limit: 9})
	r.equal(repeat(r, &r.agent, agent.StartWorkflow, start).GetWorkflow().GetBudgets(), map[string]float64{"usd": 9})
	repeat(r, &r.agent, agent.CloseWorkflow, &pb.CloseWorkflowRequest{
		Lease:   lease,
		Outcome: &pb.CloseWorkflowRequest_Suspend{Suspend: &pb.Suspension{StepIds: []string{"second"}}},
	})
	r.wantWhole()
}

func TestASignalIsShownToNobodyBeforeItsSync(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	must(r, r.agent.BeginStep, receiving(lease, "s", "go"))
	signal := signaling("go", "1")
	signal.DedupId = "once"
	send := func() error { return try(r, r.agent.SignalWorkflow, signal) }
	hiddenUntilSynced(r, send, map[string]func() (bool, error){
		"a resend": func() (bool, error) { return true, send() },
		"AwaitStep": func() (bool, error) {
			return true, try(r, r.agent.AwaitStep, &pb.AwaitStepRequest{Lease: lease, StepId: "s"})
		},
		"BeginStep": func() (bool, error) {
			resp, err := r.agent.BeginStep(r.ctx, receiving(lease, "s", "go"))
			return resp.GetRecorded() != nil, err
		},
		"WatchWorkflow": watchFor(r, func(w *pb.Workflow) bool { return w.GetRecordedSteps() == 1 }),
	})
}

func TestAWorkflowIsOfferedToNobodyBeforeItsSync(t *testing.T) {
	r := newRig(t)
	start := func() error {
		return try(r, r.agent.StartWorkflow, &pb.StartWorkflowRequest{WorkflowId: "w", Name: "n"})
	}
	hiddenUntilSynced(r, start, map[string]func() (bool, error){
		"a resend": func() (bool, error) { return true, start() },
		"AwaitWork": func() (bool, error) {
			resp, err := r.agent.AwaitWork(r.ctx, &pb.AwaitWorkRequest{Limit: 1, Registrations: []*pb.Registration{{Name: "n"}}})
			return len(resp.GetOffers()) == 1, err
		},
	})
}
