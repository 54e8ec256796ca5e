package main

import (
	"fmt"
	"os"
	"time"
)

// A shape is how a workflow arranges its steps.
type shape int

const (
	inSequence shape = iota // one after another
	inParallel              // all at once
	inChildren              // each in a child workflow of its own, all at once
)

const (
	// fanoutRounds is how many workflows fanout runs, one after another. One alone is too brief to time well.
	fanoutRounds = 5
	// faninFactor is how many times wider the wide workflow of fanin is than the narrow ones.
	faninFactor = 10
)

// A future waits for the result of a step or a child that has been started.
type future func() (string, error)

// fan is the workflow of the shapes that are not a sequence. start must begin step(s, i), or a child that runs it.
func fan(s spec, start func(i int) (future, error)) error {
	futures := make([]future, s.Steps)
	for i := range futures {
		started, err := start(i)
		if err != nil {
			return err
		}
		futures[i] = started
	}
	results := make([]string, s.Steps)
	for i, wait := range futures {
		got, err := wait()
		if err != nil {
			return err
		}
		results[i] = got
	}
	return checkResults(s, results)
}

func checkResults(s spec, results []string) error {
	if len(results) != s.Steps {
		return fmt.Errorf("there are %d results for %d steps", len(results), s.Steps)
	}
	for i, got := range results {
		if got != resultOf(s, i) {
			return fmt.Errorf("step %d gave the wrong result", i)
		}
	}
	return nil
}

// withoutSDK is the workflow of a system whose step is a blocking call, and which has no child workflows.
func withoutSDK(s spec, durably func(i int) (string, error)) error {
	switch s.Shape {
	case inChildren:
		return fmt.Errorf("%s has no child workflows", *peer)
	case inParallel:
		return fan(s, func(i int) (future, error) { return inGoroutine(durably, i), nil })
	default:
		return body(s, durably)
	}
}

func inGoroutine(durably func(i int) (string, error), i int) future {
	var out string
	done := make(chan error, 1)
	go func() {
		var err error
		out, err = durably(i)
		done <- err
	}()
	return func() (string, error) {
		err := <-done
		return out, err
	}
}

// inTurn runs some workflows, one after another. It returns the mean time that one took, and its
// mean CPU time in the worker and the server together.
func inTurn(run runFunc, name string, workflows int, s spec) (wall, cpu time.Duration) {
	before := cpuTime(os.Getpid(), *serverPID)
	for i := range workflows {
		wall += runAll(run, fmt.Sprint(name, "-", i), 1, s)
	}
	cpu = cpuTime(os.Getpid(), *serverPID) - before
	return wall / time.Duration(workflows), cpu / time.Duration(workflows)
}

// fanout runs n steps of one workflow at once.
func fanout(n int) result {
	wall, cpu := inTurn(warm(), "fanout", fanoutRounds, spec{Steps: n, Shape: inParallel})
	return result{"steps_per_s": float64(n) / wall.Seconds(), "wall_ms": wall, "cpu_ms": cpu}
}

// fanin compares a workflow that awaits n children with one that awaits ten times as many.
// The narrow one runs ten times, so that both figures cover the same number of children.
func fanin(n int) result {
	run := warm()
	runAll(run, "warm-children", 1, spec{Steps: 8, Shape: inChildren})
	narrowWall, narrowCPU := inTurn(run, "narrow", faninFactor, spec{Steps: n, Shape: inChildren})
	wideWall, wideCPU := inTurn(run, "wide", 1, spec{Steps: faninFactor * n, Shape: inChildren})
	r := result{}
	contrast(r, "wall", "ms", narrowWall, wideWall)
	contrast(r, "cpu", "ms", narrowCPU, wideCPU)
	return r
}
