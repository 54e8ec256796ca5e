package workflow

import (
	"testing"

	"github.com/stepkeep/stepkeep/internal/limit"
)

// A script would need a million lines, so this starts from a count just short of the limit.
func TestNoStepIsAddedPastTheLimit(t *testing.T) {
	s := newStory()
	play := func(lines ...string) {
		t.Helper()
		for _, line := range lines {
			if err := s.play(line); err != nil {
				t.Fatalf("%s\n%v", line, err)
			}
		}
	}
	play(`A: OpenWorkflow`)
	s.state.record.Steps, s.earlierSteps = limit.Steps-1, limit.Steps-1
	play(
		`A: ReportProgress progress{done:1}`, // stores the count
		`A: BeginStep step_id:"last" => execute`,
		`A: BeginStep step_id:"extra" => refused LIMIT limit of 1000000 steps`,
		`A: FinishStep step_id:"last" error{} retry{max_attempts:2} => state=RETRYING`,
		`A: BeginStep step_id:"extra" guarded:true => refused LIMIT`,
		`A: FinishStep step_id:"extra" attempt:1 result{} => refused WRONG_STATE`,
		`A: BeginStep step_id:"last" => execute.attempt=2`,
		`A: FinishStep step_id:"last" result{} => state=SUCCEEDED`,
		`A: CloseWorkflow result{} => state=COMPLETED`,
	)
}
