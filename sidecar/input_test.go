package sidecar_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func long(n int) string { return strings.Repeat("x", n) }

// withRunningStep gives a test a lease with the step "s" under way, and checks
// afterwards that nothing was recorded and that the step can still finish.
func withRunningStep(t *testing.T, test func(r *rig, lease string)) {
	r := newRig(t)
	lease := r.open("w")
	r.begin(guarded(lease, "s"))
	before := r.workflow("w")
	test(r, lease)
	r.equal(r.workflow("w"), before)
	r.equal(r.list(&pb.ListWorkflowsRequest{}), []string{"w"})
	must(r, r.agent.FinishStep, success(lease, "s", jsonValue("1")))
	r.wantWhole()
}

func TestEveryCallRefusesABadID(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		retry := &pb.ResolveStepRequest_Retry{Retry: true}
		byWorkflow := func(id string) []error {
			_, watch := drain(must(r, r.operator.WatchWorkflow, &pb.WatchWorkflowRequest{WorkflowId: id}))
			_, upload := r.writeBlob(id, false, nil)
			_, download := r.readBlob(id, &pb.BlobRef{Sha256: make([]byte, 32)})
			return []error{
				watch, upload, download,
				try(r, r.agent.OpenWorkflow, opening(id)),
				try(r, r.agent.AwaitWorkflow, &pb.AwaitWorkflowRequest{WorkflowId: id}),
				try(r, r.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: id}),
				try(r, r.operator.ListSteps, &pb.ListStepsRequest{WorkflowId: id}),
				try(r, r.operator.GetStep, &pb.GetStepRequest{WorkflowId: id, StepId: "s"}),
				try(r, r.operator.ListEvents, &pb.ListEventsRequest{WorkflowId: id}),
				try(r, r.operator.ResolveStep, &pb.ResolveStepRequest{WorkflowId: id, StepId: "s", Resolution: retry}),
				try(r, r.operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{WorkflowId: id}),
				try(r, r.operator.PauseWorkflow, &pb.PauseWorkflowRequest{WorkflowId: id}),
				try(r, r.operator.CancelWorkflow, &pb.CancelWorkflowRequest{WorkflowId: id}),
				try(r, r.operator.DeleteWorkflow, &pb.DeleteWorkflowRequest{WorkflowId: id}),
				try(r, r.agent.LoadCheckpoint, loading(id)),
				try(r, r.operator.GetLedger, &pb.GetLedgerRequest{WorkflowId: id}),
				try(r, r.operator.ListCheckpoints, &pb.ListCheckpointsRequest{WorkflowId: id}),
				try(r, r.operator.AuditCheckpoint, &pb.AuditCheckpointRequest{WorkflowId: id}),
				try(r, r.operator.RewindWorkflow, &pb.RewindWorkflowRequest{WorkflowId: id}),
				try(r, r.operator.ForkWorkflow, &pb.ForkWorkflowRequest{WorkflowId: id}),
				try(r, r.operator.GetRestore, &pb.GetRestoreRequest{WorkflowId: id}),
				try(r, r.operator.UndoRestore, &pb.UndoRestoreRequest{WorkflowId: id}),
			}
		}
		byStep := func(id string) []error {
			return []error{
				try(r, r.agent.BeginStep, plain(lease, id)),
				try(r, r.agent.FinishStep, success(lease, id, jsonValue("1"))),
				try(r, r.agent.AwaitStep, &pb.AwaitStepRequest{Lease: lease, StepId: id}),
				try(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{Lease: lease, FailedStepIds: []string{id}}),
				try(r, r.operator.GetStep, &pb.GetStepRequest{WorkflowId: "w", StepId: id}),
				try(r, r.operator.ResolveStep, &pb.ResolveStepRequest{WorkflowId: "w", StepId: id, Resolution: retry}),
				try(r, r.operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{WorkflowId: "w", StepIds: []string{id}}),
			}
		}
		for _, c := range []struct {
			what  string
			limit int
			calls func(string) []error
		}{{"workflow ID", 256, byWorkflow}, {"step ID", 2048, byStep}} {
			for id, cause := range map[string]string{
				"":      "is empty",
				"a\r\n": `"a\r\n" has a control character`,
				"\x00":  `"\x00" has a control character`,
			} {
				for _, err := range c.calls(id) {
					r.refused(err, invalid, c.what+" "+cause)
				}
			}
			for _, err := range c.calls(long(c.limit-1) + "é") {
				r.refused(err, overLimit, fmt.Sprintf("%s is %d bytes, over the limit of %d", c.what, c.limit+1, c.limit))
			}
		}
	})
}

func TestEveryCallRefusesALeaseThatWasNotIssued(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		for bad, want := range map[string]refusalKind{
			"": invalid, "lease": invalid, "w": invalid, `"` + lease + `"`: invalid, long(1 << 20): invalid,
			lease + "x": leaseLost, lease[:len(lease)-1]: leaseLost, "bm9uZQ.secret": leaseLost,
		} {
			for _, err := range []error{
				r.renew(bad),
				try(r, r.agent.BeginStep, guarded(bad, "next")),
				try(r, r.agent.FinishStep, success(bad, "s", jsonValue("2"))),
				try(r, r.agent.CloseWorkflow, completion(bad, jsonValue("2"))),
				try(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{Lease: bad}),
				try(r, r.agent.ReportProgress, &pb.ReportProgressRequest{Lease: bad, Progress: &pb.Progress{Done: 1}}),
				try(r, r.agent.ReadOutcomes, &pb.ReadOutcomesRequest{Lease: bad}),
				try(r, r.agent.AwaitStep, &pb.AwaitStepRequest{Lease: bad, StepId: "s"}),
				try(r, r.agent.SaveCheckpoint, marking(bad, "c")),
				try(r, r.agent.DeclarePlan, &pb.DeclarePlanRequest{Lease: bad, Plan: &pb.Plan{Objective: "ship"}}),
				try(r, r.agent.Rewind, &pb.RewindRequest{Lease: bad, Terms: &pb.RewindTerms{Checkpoint: "c"}}),
				try(r, r.agent.RecordRestore, restored(bad, 1, "dir")),
			} {
				r.refused(err, want, "lease")
			}
		}
	})
}

func TestEveryValueIsChecked(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		for _, c := range []struct {
			value   *pb.Value
			want    refusalKind
			mention string
		}{
			{jsonValue("hello"), invalid, `is not JSON: unexpected "h" at byte 1`},
			{jsonValue(""), invalid, "is not JSON: it ends too soon"},
			{jsonValue(`{"a":1}{"a":2}`), invalid, "at byte 8"},
			{jsonValue(strings.Repeat("[", 10_001)), invalid, "more than 10000 deep"},
			{dataValue(make([]byte, 3<<20+1)), overLimit,
				"3145729 bytes, over the limit of 3145728 for one message; send it with WriteBlob"},
			{blobValue(&pb.BlobRef{Sha256: []byte("short")}), invalid, "sha256 is 5 bytes, not 32"},
			{blobValue(&pb.BlobRef{Sha256: make([]byte, 32), Size: 256<<20 + 1}), overLimit,
				"268435457 bytes, over the limit of 268435456"},
		} {
			r.refused(try(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "new", Input: c.value}), c.want, "input", c.mention)
			r.refused(try(r, r.agent.FinishStep, success(lease, "s", c.value)), c.want, "result", c.mention)
			r.refused(try(r, r.agent.CloseWorkflow, completion(lease, c.value)), c.want, "result", c.mention)
			done := &pb.ResolveStepRequest_Done{Done: c.value}
			r.refused(try(r, r.operator.ResolveStep, &pb.ResolveStepRequest{
				WorkflowId: "w",
				StepId:     "s",
				Resolution: done,
			}), c.want, "done", c.mention)
		}
		// gRPC itself refuses this one, before the sidecar can read it.
		err := try(r, r.agent.FinishStep, success(lease, "s", dataValue(make([]byte, 5<<20))))
		if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "4194304") {
			t.Errorf("a message of 5 MiB: %v", err)
		}
	})
}

func TestALimitIsRefusedWithItsNameAndNumber(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		open := func(req *pb.OpenWorkflowRequest) error {
			req.WorkflowId = "new"
			return try(r, r.agent.OpenWorkflow, req)
		}
		fail := func(e *pb.Error) error { return try(r, r.agent.FinishStep, failure(lease, "s", e)) }
		for want, err := range map[string]error{
			"name is 257 bytes, over the limit of 256":                    open(&pb.OpenWorkflowRequest{Name: long(257)}),
			"owner is 257 bytes, over the limit of 256":                   open(&pb.OpenWorkflowRequest{Owner: long(257)}),
			"request_id is 257 bytes, over the limit of 256":              open(&pb.OpenWorkflowRequest{RequestId: long(257)}),
			"input_hash is 65 bytes, over the limit of 64":                open(&pb.OpenWorkflowRequest{InputHash: make([]byte, 65)}),
			"17 labels are over the limit of 16":                          open(&pb.OpenWorkflowRequest{Labels: labels(17, 2)}),
			"a label's value is 257 bytes, over the limit of 256":         open(&pb.OpenWorkflowRequest{Labels: map[string]string{"k": long(257)}}),
			"the error's code is 257 bytes, over the limit of 256":        fail(&pb.Error{Code: long(257)}),
			"the error's message is 16385 bytes, over the limit of 16384": fail(&pb.Error{Message: long(16385)}),
			"details_json is 65537 bytes, over the limit of 65536": fail(&pb.Error{Cause: &pb.StepError{StepId: "s",
				Error: &pb.Error{DetailsJson: long(65537)}}}),
			"parent step ID is 2049 bytes, over the limit of 2048": try(r, r.agent.BeginStep, &pb.BeginStepRequest{
				Lease:        lease,
				StepId:       "t",
				ParentStepId: long(2049),
			}),
			"note is 257 bytes, over the limit of 256": try(r, r.agent.ReportProgress,
				&pb.ReportProgressRequest{Lease: lease, Progress: &pb.Progress{Note: long(257)}}),
			"reason is 1025 bytes, over the limit of 1024": try(r, r.operator.CancelWorkflow,
				&pb.CancelWorkflowRequest{WorkflowId: "w", Reason: long(1025)}),
			"1001 step IDs are over the limit of 1000": try(r, r.operator.ResumeWorkflow,
				&pb.ResumeWorkflowRequest{WorkflowId: "w", StepIds: make([]string, 1001)}),
		} {
			r.refused(err, overLimit, want)
		}
	})
}

// labels returns n labels whose keys and values have the given length.
func labels(n, length int) map[string]string {
	set := map[string]string{}
	for i := range n {
		set[fmt.Sprintf("%0*d", length, i)] = long(length)
	}
	return set
}

func TestAMalformedRequestIsRefusedWithItsCause(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		retry := func(policy *pb.RetryPolicy) error {
			req := failure(lease, "s", &pb.Error{})
			req.Retry = policy
			return try(r, r.agent.FinishStep, req)
		}
		ttl := func(d time.Duration) error {
			return try(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "new", LeaseTtl: durationpb.New(d)})
		}
		for want, err := range map[string]error{
			"lease_ttl is 99ms, and must be from 100ms to 24h": ttl(99 * time.Millisecond),
			"lease_ttl is 25h":     ttl(25 * time.Hour),
			"multiplier is NaN":    retry(&pb.RetryPolicy{Multiplier: math.NaN()}),
			"initial_delay is -1s": retry(&pb.RetryPolicy{InitialDelay: durationpb.New(-time.Second)}),
			"only one of body_end and error": try(r, r.agent.FinishStep, &pb.FinishStepRequest{
				Lease: lease, StepId: "s",
				Outcome: &pb.FinishStepRequest_GuardedEnding{GuardedEnding: &pb.GuardedEnding{BodyEnd: pb.BodyEnd_BODY_END_FAILED}},
			}),
			"whose result was lost had its effect": try(r, r.agent.FinishStep, &pb.FinishStepRequest{
				Lease: lease, StepId: "s", NotDone: true,
				Outcome: &pb.FinishStepRequest_GuardedEnding{
					GuardedEnding: &pb.GuardedEnding{BodyEnd: pb.BodyEnd_BODY_END_RESULT_LOST, Error: &pb.Error{Message: "NaN"}},
				},
			}),
			"needs a reconcile_error": try(r, r.agent.FinishStep, &pb.FinishStepRequest{
				Lease: lease, StepId: "s", Outcome: &pb.FinishStepRequest_GuardedEnding{GuardedEnding: &pb.GuardedEnding{}},
			}),
			"the outcome is missing":    try(r, r.agent.FinishStep, &pb.FinishStepRequest{Lease: lease, StepId: "s"}),
			"details_json is not JSON":  try(r, r.agent.FinishStep, failure(lease, "s", &pb.Error{DetailsJson: "{"})),
			"cannot be its own parent":  try(r, r.agent.BeginStep, &pb.BeginStepRequest{Lease: lease, StepId: "t", ParentStepId: "t"}),
			"the resolution is missing": try(r, r.operator.ResolveStep, &pb.ResolveStepRequest{WorkflowId: "w", StepId: "s"}),
			"cannot go with step_ids": try(r, r.operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{
				WorkflowId:   "w",
				StepIds:      []string{"s"},
				KeepFailures: true,
			}),
			"state 99 is unknown":     try(r, r.operator.ListWorkflows, &pb.ListWorkflowsRequest{State: 99}),
			"page_token is malformed": try(r, r.operator.ListWorkflows, &pb.ListWorkflowsRequest{PageToken: "?"}),
			"pass next_page_token":    try(r, r.operator.ListEvents, &pb.ListEventsRequest{WorkflowId: "w", PageToken: "-1"}),
		} {
			r.refused(err, invalid, want)
		}
	})
}

func TestAnIDIsBoundToItsNameAndInput(t *testing.T) {
	withRunningStep(t, func(r *rig, _ string) {
		r.refused(try(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "w", Name: "other"}), conflict, `"other"`)
		r.refused(try(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "w", Input: jsonValue("1")}), conflict, "another input")
		r.refused(try(r, r.agent.OpenWorkflow, opening("w")), busy, "stepkeep watch w")
	})
}
