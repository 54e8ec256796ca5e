// Command worker runs one workload against one system, whose server is already
// starting, and prints one JSON line. harness.sh drives it.
//
// Its arguments are the workload's name and, if the workflows are to run in
// Python or TypeScript, the command that starts that language's worker.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

var (
	peer       = flag.String("peer", "", "the system to measure")
	version    = flag.String("version", "", "its version, which is copied to the result")
	sdkVersion = flag.String("sdk", "", "the version of its Python or TypeScript SDK, which is copied too")
	dataDir    = flag.String("data", "", "its data directory, whose parent is scratch space")
	textFile   = flag.String("text", "", "at least 400 KiB of English")
	size       = flag.Int("n", 0, "steps, workflows or clients; 0 is the workload's full size")
	serverPID  = flag.Int("server-pid", 0, "0 for an embedded system")
	serverBin  = flag.String("server-bin", "", "the server's executable")
	startedAt  = flag.Int64("started", 0, "when the server was executed or the victim killed, in Unix microseconds")
	effects    = flag.String("effects", "", "a file to which each step of a victim appends its number")
	invocation = flag.String("invocation", "", "when compare.sh or run.sh began, which is copied to the result")
	profileDir = flag.String("profile", "", "a directory for CPU profiles of the worker")
)

const (
	timeLimit      = 90 * time.Second
	scaleTimeLimit = 30 * time.Minute
)

// A result is one line of output. Durations are printed in milliseconds.
type result map[string]any

type workload struct {
	size int
	run  func(n int) result
	// only names the one peer that runs it, if it is not for every system.
	only string
}

var workloads = map[string]workload{
	"footprint": {size: 1, run: footprint},
	"seq":       {size: 1000, run: seq},
	"conc":      {size: 100, run: conc},
	"short":     {size: 2000, run: short},
	"chat":      {size: 200, run: chat},
	"fanout":    {size: 1000, run: fanout},
	"fanin":     {size: 200, run: fanin},
	"replay":    {size: 10_000, run: replay},
	"crash":     {size: 3, run: crash},
	"syncs":     {size: 200, run: syncs},

	// The two processes that replay and crash start.
	"victim": {run: victim},
	"resume": {run: resume},

	"long":  {size: 100_000, run: long, only: "scale"},
	"many":  {size: 1_000_000, run: many, only: "scale"},
	"open":  {size: 10_000, run: heldOpen, only: "scale"},
	"large": {size: 64, run: large, only: "scale"},

	"waiting":  {size: 100_000, run: waiting, only: "scale"},
	"wake":     {size: 500, run: wake, only: "scale"},
	"takeover": {size: 21, run: takeover, only: "scale"},
	"holder":   {run: holder, only: "scale"}, // the process that takeover kills

	"loop":      {size: 100_000, run: loop, only: "scale"},
	"workspace": {size: 15, run: snapshots, only: "scale"},

	"hardware":  {size: 1, run: hardware, only: "machine"},
	"overwrite": {size: 2000, run: overwrite, only: "machine"},
	"append":    {size: 2000, run: appendOnly, only: "machine"},
}

// reduced is whether the workload runs at less than its full size.
var reduced bool

func main() {
	flag.Parse()
	name, slow := strings.CutPrefix(flag.Arg(0), slowPrefix)
	w, ok := workloads[name]
	switch {
	case !ok:
		fail("no workload is named %q; there are %s", name, names(workloads))
	case w.only != "" && w.only != *peer:
		fail("%s is not a workload of %s; use: run.sh %s %s", name, *peer, w.only, name)
	case *size < 0:
		fail("the size %d is negative", *size)
	case *size == 0:
		*size = w.size
	}
	// A workload of one peer, such as holder, may have arguments of its own.
	if w.only == "" && len(foreignCommand()) > 0 {
		w.run = foreignWorkloads[name]
	}
	if w.run == nil {
		fail("%s is not a workload of %s, which has %s", name, *peer, names(foreignWorkloads))
	}
	reduced = *size < w.size
	limit := timeLimit
	if w.only == "scale" {
		limit = scaleTimeLimit
	}
	time.AfterFunc(limit, func() { fail("not done after %v", limit) })
	loadText(*textFile)
	if slow {
		requireSlowDisk()
	}

	// A victim is killed, and would leave an empty profile.
	if *profileDir != "" && name != "victim" {
		f := must(os.Create(filepath.Join(*profileDir, *peer+"-"+flag.Arg(0)+".pprof")))
		defer f.Close()
		check(pprof.StartCPUProfile(f))
		defer pprof.StopCPUProfile()
	}
	emit(w.run(*size))
}

func names[V any](m map[string]V) string {
	return strings.Join(slices.Sorted(maps.Keys(m)), ", ")
}

func emit(r result) {
	r["peer"], r["workload"], r["n"] = *peer, flag.Arg(0), *size
	for key, value := range map[string]string{"version": *version, "sdk": *sdkVersion, "invocation": *invocation} {
		if value != "" {
			r[key] = value
		}
	}
	if reduced {
		r["reduced"] = true
	}
	for key, v := range r {
		switch v := v.(type) {
		case time.Duration:
			r[key] = float64(v.Microseconds()) / 1000
		case float64:
			r[key] = math.Round(v*1e4) / 1e4
		}
	}
	if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
		log.Fatal(err)
	}
}

// fail ends the process with an error as its result.
func fail(format string, args ...any) {
	emit(result{"error": fmt.Sprintf(format, args...)})
	os.Exit(1)
}

func check(err error) {
	if err != nil {
		fail("%v", err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
