package recent

import (
	"slices"
	"strconv"
	"testing"
)

func want(t *testing.T, r *Values[int], workflowID string, values ...int) {
	t.Helper()
	if got := r.Of(workflowID); !slices.Equal(got, values) {
		t.Errorf("workflow %s has %v, want %v", workflowID, got, values)
	}
}

func TestEachWorkflowKeepsItsNewestValuesUntilItIsForgotten(t *testing.T) {
	var r Values[int]
	r.Add("other", 0, 1)
	for i := range 6 {
		r.Add("w", i, 1)
	}
	want(t, &r, "w", 5, 4, 3, 2)
	r.Forget("w")
	want(t, &r, "w")
	want(t, &r, "other", 0)
}

func TestTheOldestValuesMakeRoom(t *testing.T) {
	var r Values[int]
	r.Add("a", 1, maxBytes/2)
	r.Add("b", 2, maxBytes/2)
	r.Add("b", 3, 1)
	r.Add("b", 4, maxBytes+1)
	want(t, &r, "a")
	want(t, &r, "b", 3, 2)

	for i := range maxValues {
		r.Add(strconv.Itoa(i), i, 1)
	}
	want(t, &r, "b")
	want(t, &r, "0", 0)
}
