package cli

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestAdviceOnAnUncertainStepBeginsWithAWaitWhileItsRequestMayStillArrive(t *testing.T) {
	for want, due := range map[string]*timestamppb.Timestamp{
		"wait until":     timestamppb.New(time.Now().Add(time.Hour)),
		"if it happened": timestamppb.New(time.Now().Add(-time.Hour)),
		"if it":          nil,
	} {
		next := new(Env).NextForUncertain("w", &stepkeepv1.Step{StepId: "pay", DueTime: due})
		if !strings.HasPrefix(next[0], want) {
			t.Errorf("with the deadline %v, the advice is %q, want it to begin with %q", due, next, want)
		}
	}
}
