package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"time"
)

// foreignWarmUp is how many steps each workflow runs untimed. Node compiles a function only after it has run a while.
const foreignWarmUp = 20

// foreignWorkloads replace those of the same names when the workflows run in another language.
var foreignWorkloads = map[string]func(n int) result{"seq": foreignSeq, "conc": foreignConc, "syncs": foreignSyncs}

// foreignCommand is the command of a worker in another language. It follows the workload's name, if there is one.
func foreignCommand() []string { return flag.Args()[1:] }

// A foreignWorker is a Python or TypeScript process that runs workflows. It reads one JSON line of
// setup, and then answers each line that holds a batch with a line that holds its outcome.
type foreignWorker struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *json.Decoder
}

type foreignSetup struct {
	Peer    string   `json:"peer"`
	Target  string   `json:"target"`  // the sidecar's address, the database's URL or the data directory
	Results []string `json:"results"` // step i returns the result at i, modulo their number
}

// A foreignBatch is some workflows that run at once, each with its steps in sequence.
type foreignBatch struct {
	IDs   []string `json:"ids"`
	Steps int      `json:"steps"`
}

type foreignOutcome struct {
	Runtime  string          `json:"runtime"`
	Wall     time.Duration   `json:"wallNs"`
	Gaps     []time.Duration `json:"gapsNs"` // the times between the step returns of each workflow
	Executed int             `json:"executed"`

	cpu time.Duration
}

// startForeign starts the worker once its server is up, and warms it.
func startForeign() *foreignWorker {
	setup := foreignSetup{Peer: *peer, Target: awaitForeignTarget()}
	for i := range len(text) / resultSize {
		setup.Results = append(setup.Results, resultOf(spec{}, i))
	}
	command := foreignCommand()
	cmd := child(command[0], command[1:]...)
	w := &foreignWorker{cmd: cmd, input: must(cmd.StdinPipe()), output: json.NewDecoder(must(cmd.StdoutPipe()))}
	check(cmd.Start())
	w.send(setup)
	w.run("warm", callers, foreignWarmUp)
	time.Sleep(500 * time.Millisecond)
	return w
}

func awaitForeignTarget() string {
	switch {
	case *serverPID == 0:
		return *dataDir
	case onPostgres():
		check(untilUp(postgresAccepts))
		return postgresURL
	default:
		check(untilUp(func() error { return listening(stepkeepAddr) }))
		return stepkeepAddr
	}
}

func (w *foreignWorker) send(message any) { check(json.NewEncoder(w.input).Encode(message)) }

// run runs some workflows at once, and checks that each step ran once.
func (w *foreignWorker) run(name string, workflows, steps int) foreignOutcome {
	batch := foreignBatch{Steps: steps}
	for i := range workflows {
		batch.IDs = append(batch.IDs, fmt.Sprint(name, "-", i))
	}
	before := cpuTime(w.cmd.Process.Pid)
	w.send(batch)
	var outcome foreignOutcome
	if err := w.output.Decode(&outcome); err != nil {
		fail("the worker gave no outcome (%v); its standard error may say why", err)
	}
	outcome.cpu = cpuTime(w.cmd.Process.Pid) - before
	if want := workflows * steps; outcome.Executed != want || len(outcome.Gaps) != want {
		fail("%d steps ran and %d returned, want %d", outcome.Executed, len(outcome.Gaps), want)
	}
	return outcome
}

func (w *foreignWorker) stop() {
	check(w.input.Close())
	check(w.cmd.Wait())
}

func (o foreignOutcome) rates() result {
	return result{
		"runtime":                o.Runtime,
		"steps_per_s":            float64(o.Executed) / o.Wall.Seconds(),
		"worker_cpu_per_step_ms": o.cpu / time.Duration(o.Executed),
	}
}

func foreignSeq(n int) result {
	w := startForeign()
	defer w.stop()
	outcome := w.run("timed", 1, n)
	r := outcome.rates()
	maps.Copy(r, percentiles(outcome.Gaps))
	return r
}

func foreignConc(n int) result {
	w := startForeign()
	defer w.stop()
	withGrowth := postgresGrowth()
	r := w.run("conc", callers, n).rates()
	return withGrowth(withMemoryOf(w.cmd.Process.Pid, r), callers*n)
}

func foreignSyncs(n int) result {
	w := startForeign()
	defer w.stop()
	return countSyncs(w.cmd.Process.Pid, n, 0, func() { w.run("syncs", 1, n) })
}
