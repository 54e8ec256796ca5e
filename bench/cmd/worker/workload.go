package main

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// callers is how many workflows run at a time.
const callers = 64

// warm is open followed by a little untimed work.
func warm() runFunc {
	run := open()
	runAll(run, "warm", 8, spec{Steps: 3})
	time.Sleep(500 * time.Millisecond)
	return run
}

// spread calls do with each number below n, from so many goroutines.
func spread(n, goroutines int, do func(i int) error) time.Duration {
	var next atomic.Int64
	var running sync.WaitGroup
	start := time.Now()
	for range min(n, goroutines) {
		running.Go(func() {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				check(do(i - 1))
			}
		})
	}
	running.Wait()
	return time.Since(start)
}

// runAll runs n workflows, and checks that each step ran once.
func runAll(run runFunc, name string, n int, s spec) time.Duration {
	executed.Store(0)
	wall := spread(n, callers, func(i int) error { return run(fmt.Sprint(name, "-", i), s) })
	if got := executed.Load(); got != int64(n*s.Steps) {
		fail("%d steps ran, want %d", got, n*s.Steps)
	}
	return wall
}

// timeSteps runs one workflow, and returns the time between its step returns.
func timeSteps(run runFunc, steps int) (times []time.Duration, wall time.Duration) {
	start := time.Now()
	first := make(chan *time.Time, 1)
	onStep = func(i int) {
		if i == 0 {
			first <- entered.Load()
		}
	}
	runAll(run, "timed", 1, spec{Steps: steps, Timed: true})
	if <-first != entered.Load() {
		fail("the workflow was replayed, so its timings are not those of new steps")
	}
	return *gaps.Load(), time.Since(start)
}

func footprint(int) result {
	runAll(open(), "first", 1, spec{Steps: 1})
	r := result{"first_workflow_ms": time.Since(time.UnixMicro(*startedAt))}
	if *serverBin != "" {
		r["binary_mb"] = float64(must(os.Stat(*serverBin)).Size()) / 1e6
	}
	time.Sleep(3 * time.Second)
	return withMemory(r)
}

func seq(n int) result {
	times, wall := timeSteps(warm(), n)
	r := percentiles(times)
	r["steps_per_s"] = float64(n) / wall.Seconds()
	return r
}

func conc(n int) result {
	run := warm()
	withGrowth := postgresGrowth()
	wall := runAll(run, "conc", callers, spec{Steps: n})
	return withGrowth(withMemory(result{"steps_per_s": float64(callers*n) / wall.Seconds()}), callers*n)
}

func short(n int) result {
	wall := runAll(warm(), "short", n, spec{Steps: 3})
	return result{"workflows_per_s": float64(n) / wall.Seconds()}
}

func chat(n int) result {
	if most := len(text) / chatTurn; n > most {
		fail("the text is enough for %d turns, not %d", most, n)
	}
	run := warm()
	length0, allocated0 := diskUsage(*dataDir)
	wall := runAll(run, "chat", 1, spec{Steps: n, Chat: true})
	time.Sleep(time.Second)
	length1, allocated1 := diskUsage(*dataDir)
	return result{"wall_ms": wall, "growth_mb": length1 - length0, "allocated_growth_mb": allocated1 - allocated0}
}

func percentiles(times []time.Duration) result {
	return result{"p50_ms": percentile(times, 50), "p99_ms": percentile(times, 99)}
}

func percentile(times []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(times))[(len(times)-1)*p/100]
}
