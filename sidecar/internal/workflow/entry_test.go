package workflow

import (
	"testing"

	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

type countedSource struct {
	*fakeSource
	reads int
	err   error
}

func (s *countedSource) Entry(key string) ([]byte, error) {
	s.reads++
	return s.entries[key], s.err
}

func TestANewStepIsLookedForOnceAndFoundWhenItIsThere(t *testing.T) {
	source, state := &countedSource{fakeSource: newFakeSource(), err: errDamaged}, &State{record: &storedv1.Workflow{}}
	begin := func() *Tx { return state.Begin(source, noTime, "") }
	begin().step("pay") // a read that fails shows nothing
	source.err = nil
	begin().step("pay")
	if begin().step("pay") != nil || source.reads != 2 {
		t.Errorf("there were %d reads; want the one that failed, and one more", source.reads)
	}
	tx := begin()
	tx.changeStep("pay", func(step *storedv1.Step) { step.Claim.StepId = "pay" })
	source.write(tx.Writes())
	if begin().step("pay") == nil {
		t.Error("the step is still taken for absent")
	}
}
