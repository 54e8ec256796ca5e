package workflow

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

func TestTheReasonForAnUncertainStepSaysWhatWasReported(t *testing.T) {
	for facts, want := range map[string]string{
		`body_end:BODY_END_TIMED_OUT error{message:"late"}`: "it timed out: late",
		`body_end:BODY_END_ABORTED error{message:"gone"}`:   "it aborted a call of its own: gone",
		`body_end:BODY_END_CUT_OFF error{message:"stop"}`:   "it was cut off before it ended: stop",
		`reconcile_error:"down"`:                            "the destination could not be asked: down",

		`body_end:BODY_END_FAILED error{message:"reset"} reconcile_error:"down"`: "it failed: reset; " +
			"then the destination could not be asked: down",
		`body_end:BODY_END_TIMED_OUT error{message:"late"} may_still_run:true found_no_effect:true`: "it timed out: late; " +
			"then the destination had no effect yet, but some of the body may still be running",
	} {
		ending := &pb.GuardedEnding{}
		if err := prototext.Unmarshal([]byte(facts), ending); err != nil {
			t.Fatal(err)
		}
		req := &pb.FinishStepRequest{Outcome: &pb.FinishStepRequest_GuardedEnding{GuardedEnding: ending}}
		if got := decideGuarded(req).GetUncertain(); got != want {
			t.Errorf("%s: got %q, want %q", facts, got, want)
		}
	}
}

func TestTheReasonForAnUncertainStepFitsAnErrorsMessage(t *testing.T) {
	long := strings.Repeat("é", limit.ErrorMessage/2)
	reason := uncertainReason(&pb.GuardedEnding{BodyEnd: pb.BodyEnd_BODY_END_TIMED_OUT, Error: &pb.Error{Message: long}})
	if err := limit.Text("the reason", reason, limit.ErrorMessage); err != nil {
		t.Error(err)
	}
}
