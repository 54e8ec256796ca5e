package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// A part is how much of a suite was skipped.
type part string

const (
	oneTest      part = "one test"
	wholeSuite   part = "the whole suite"
	raceDetector part = "the race detector"
)

// A report gathers the results of suites that run at the same time.
type report struct {
	mu     sync.Mutex
	out    io.Writer
	passed int
	failed []string
	// skipped counts, for each reason, how often each part of a suite was skipped.
	skipped map[string]map[suitePart]int
}

type suitePart struct {
	suite string
	part  part
}

func (r *report) print(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprint(r.out, text)
}

// otherStore starts the reason of a test that another suite runs on the store that it needs.
const otherStore = "only on Pebble: "

func (r *report) skip(suite string, p part, reason string) {
	if strings.HasPrefix(reason, otherStore) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.skipped == nil {
		r.skipped = map[string]map[suitePart]int{}
	}
	if r.skipped[reason] == nil {
		r.skipped[reason] = map[suitePart]int{}
	}
	r.skipped[reason][suitePart{suite, p}]++
}

// missing skips a part of a suite because the machine lacks something. With CI=true that is a failure.
func (r *report) missing(suite string, p part, what string) {
	if os.Getenv("CI") == "true" {
		r.finish(suite, 0, fmt.Errorf("%s needs %s", p, what))
		return
	}
	r.skip(suite, p, "needs "+what)
}

func (r *report) finish(suite string, took time.Duration, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.failed = append(r.failed, suite)
		fmt.Fprintf(r.out, "== %s FAILED after %v: %v\n", suite, took.Round(time.Second), err)
		return
	}
	r.passed++
	fmt.Fprintf(r.out, "== %s passed in %v\n", suite, took.Round(time.Second))
}

// summarize prints the end of the report, once every suite has ended. It returns false if any has failed.
func (r *report) summarize() bool {
	if len(r.skipped) == 0 {
		fmt.Fprintln(r.out, "\nNothing was skipped.")
	} else {
		fmt.Fprintln(r.out, "\nSkipped:")
	}
	for _, reason := range slices.Sorted(maps.Keys(r.skipped)) {
		var places []string
		for where, count := range r.skipped[reason] {
			what := string(where.part)
			if count > 1 {
				what = fmt.Sprint(count, " tests")
			}
			places = append(places, fmt.Sprintf("%s (%s)", where.suite, what))
		}
		slices.Sort(places)
		fmt.Fprintf(r.out, "  %s\n      %s\n", reason, strings.Join(places, ", "))
	}
	if len(r.failed) > 0 {
		slices.Sort(r.failed)
		fmt.Fprintf(r.out, "\nFAILED. To run the failed suites again: make test SUITES='%s'\n", strings.Join(slices.Compact(r.failed), " "))
		return false
	}
	fmt.Fprintf(r.out, "\nPASSED. Suites run: %d.\n", r.passed)
	return true
}
