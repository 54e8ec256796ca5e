package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// replay kills a worker that has recorded n steps, and resumes in a new one.
func replay(n int) result {
	r := killAndResume(n)
	want := 2.0 // the interrupted step and the next
	if r["kill_to_parked_ms"] != nil {
		want = 0
	}
	if r["steps_run"] != want {
		fail("%v steps ran after the kill, want %v", r["steps_run"], want)
	}
	return r
}

// crash does the same with steps that each append their number to a file.
func crash(n int) result {
	*effects = scratch("effects")
	r := killAndResume(n)
	r["effects"] = strings.Join(strings.Fields(string(must(os.ReadFile(*effects)))), " ")
	return r
}

func killAndResume(n int) result {
	if chosen().recovery == never {
		fail("%s cannot resume a workflow", *peer)
	}
	v, _ := startRole(n, "victim") // it reports from inside step n
	check(v.Process.Kill())
	killed := time.Now()
	_ = v.Wait() // it says that the process was killed

	successor, r := startRole(n, "-started", fmt.Sprint(killed.UnixMicro()), "resume")
	check(successor.Wait())
	return r
}

// startRole starts another worker, and returns once it has reported.
func startRole(n int, args ...string) (*exec.Cmd, result) {
	cmd := child(must(os.Executable()), append([]string{
		"-peer", *peer, "-data", *dataDir, "-text", *textFile, "-n", fmt.Sprint(n), "-effects", *effects, "-profile", *profileDir,
	}, args...)...)
	out := must(cmd.StdoutPipe())
	check(cmd.Start())
	var r result
	check(json.NewDecoder(out).Decode(&r))
	if r["error"] != nil {
		fail("%s: %s", r["workload"], r["error"])
	}
	return cmd, r
}

func runVictim(run runFunc, n int) error {
	return run("victim", spec{Steps: n + 2, Effects: *effects})
}

// victim records n steps, then hangs inside the next one, after its effect.
func victim(n int) result {
	onStep = func(i int) {
		if i == n {
			emit(result{})
			select {}
		}
	}
	check(runVictim(open(), n))
	return result{"error": "the workflow did not hang"}
}

// resume takes over from the victim. Its times count from the kill.
func resume(n int) result {
	killed := time.UnixMicro(*startedAt)
	var mu sync.Mutex
	r := result{}
	onStep = func(i int) {
		mu.Lock()
		defer mu.Unlock()
		if t := entered.Load(); t != nil && r["entry_to_new_step_ms"] == nil {
			r["entry_to_new_step_ms"] = time.Since(*t)
		}
		switch i {
		case n:
			r["kill_to_retry_ms"] = time.Since(killed)
		case n + 1:
			r["kill_to_next_step_ms"] = time.Since(killed)
		}
	}
	run := open()
	if chosen().recovery == unasked {
		<-finished
	} else if err := runVictim(run, n); errors.Is(err, errParked) {
		r["kill_to_parked_ms"] = time.Since(killed)
	} else {
		check(err)
	}
	r["steps_run"] = executed.Load()
	return r
}
