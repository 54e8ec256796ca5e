// Command runall is what `make test` runs, in the root of the repository. It sets up the SDKs,
// runs the test suites side by side, and ends by listing what failed, what was skipped, and why.
//
// With arguments, it runs only the suites of those names.
package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

func main() {
	r := &report{out: os.Stdout}
	if err := run(r, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "runall:", err)
		os.Exit(2)
	}
	if !r.summarize() {
		os.Exit(1)
	}
}

func run(r *report, names []string) error {
	// Package need reads this variable, to keep skipped tests out of the cache of go test.
	if err := os.Setenv("STEPKEEP_TEST_RUN", rand.Text()); err != nil {
		return err
	}
	m, err := inspectMachine()
	if err != nil {
		return err
	}
	suites, err := allSuites(m)
	if err != nil {
		return err
	}
	suites, err = choose(suites, names)
	if err != nil {
		return err
	}
	if err := setUp(r, m, suites); err != nil {
		return err
	}

	// Most suites spend part of their time waiting, so one more than there are cores keeps the cores busy.
	var running errgroup.Group
	running.SetLimit(runtime.GOMAXPROCS(0) + 1)
	for _, s := range suites {
		running.Go(func() error {
			runSuite(r, s)
			return nil
		})
	}
	return running.Wait()
}

// choose returns the suites that have these names, or all of them if there are no names.
func choose(suites []suite, names []string) ([]suite, error) {
	if len(names) == 0 {
		return suites, nil
	}
	var known []string
	for _, s := range suites {
		known = append(known, s.name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no suite %q; the suites are %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(suites, func(s suite) bool { return !slices.Contains(names, s.name) }), nil
}

func runSuite(r *report, s suite) {
	if s.lacks != "" {
		r.missing(s.name, wholeSuite, s.lacks)
		return
	}
	if s.raceLacks != "" {
		r.missing(s.name, raceDetector, s.raceLacks)
	}
	began := time.Now()
	err := s.run(r)
	r.finish(s.name, time.Since(began), err)
}
