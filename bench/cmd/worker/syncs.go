package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

// syncSlack is the share of syncs that may belong to no step: those of opening
// and closing the workflow, and of a flush.
const syncSlack = 0.25

var syncCall = regexp.MustCompile(`(f\w*sync)\(\d+<([^>]*)>`)

// syncs counts fsync and fdatasync, in server and worker, over n steps in sequence.
func syncs(n int) result {
	run := warm()
	return countSyncs(os.Getpid(), n, chosen().syncsPerStep, func() { runAll(run, "syncs", 1, spec{Steps: n}) })
}

// countSyncs traces the server and a worker while runSteps runs n steps. Unless wantEach is 0, it insists on so many syncs a step.
func countSyncs(workerPID, n, wantEach int, runSteps func()) result {
	trace := scratch("trace")
	args := []string{"-qq", "-f", "-y", "-e", "trace=fsync,fdatasync", "-e", "signal=none", "-o", trace}
	pids := append(family(*serverPID), workerPID)
	for _, pid := range pids {
		args = append(args, "-p", fmt.Sprint(pid))
	}
	strace := child("strace", args...)
	check(strace.Start())
	for slices.ContainsFunc(pids, untraced) {
		time.Sleep(10 * time.Millisecond)
	}
	runSteps()
	check(strace.Process.Signal(os.Interrupt))
	_ = strace.Wait() // it says that the process was interrupted

	calls := syncCall.FindAllStringSubmatch(string(must(os.ReadFile(trace))), -1)
	byFile := map[string]int{}
	for _, c := range calls {
		byFile[c[1]+" ."+strings.TrimPrefix(c[2], *dataDir)]++
	}
	perStep := float64(len(calls)) / float64(n)
	if want := float64(wantEach); want > 0 && (perStep < want || perStep > want+syncSlack) {
		fail("%d syncs for %d steps, want %v for each: %v", len(calls), n, want, byFile)
	}
	return result{"syncs_per_step": perStep, "calls": byFile}
}

func untraced(pid int) bool {
	return slices.ContainsFunc(threadFiles(pid, "status"), func(file string) bool { return procField(file, "TracerPid") == "0" })
}
