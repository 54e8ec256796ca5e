// Harness is a coding agent whose rounds count only once an audit agrees.
//
//	go run ./examples/harness              # needs nothing but Go
//	go run ./examples/harness -agent DIR   # only the agent, for the sidecar at $STEPKEEP_ADDR
//
// The first starts a sidecar and the agent in a temporary directory, kills the agent
// twice, and exits with status 0 only if the module ends up whole. The second can be
// killed at any moment and run again. Its DIR must be new, empty or from such a run.
//
// The model is a scripted stand-in (standin.go). A real one implements Model.
// The parts to copy are workflow.go and audit.go.
package main

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/stepkeep/stepkeep/client"
)

func main() {
	dir := flag.String("agent", "", "be only the agent, and work in this new or empty `DIR`")
	flag.Parse()
	if flag.NArg() > 0 || flag.NFlag() > 0 && *dir == "" {
		fmt.Fprintln(os.Stderr, "usage: go run ./examples/harness [-agent DIR]")
		os.Exit(2)
	}
	if err := run(*dir); err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		os.Exit(1)
	}
}

func run(dir string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	defer func() {
		if err != nil { // after a signal, whatever failed did so because of it
			err = cmp.Or(context.Cause(ctx), err)
		}
	}()
	if _, err := exec.LookPath("go"); err != nil {
		return fmt.Errorf("the audit needs the go command: %w", err)
	}
	if dir == "" {
		return stage(ctx)
	}
	m, err := claim(dir)
	if err != nil {
		return err
	}
	c, err := client.Dial("")
	if err != nil {
		return err
	}
	defer c.Close()
	result, err := harness{model: standIn{}, module: m, say: say}.run(ctx, c)
	if err == nil {
		say("done", fmt.Sprintf("%d rounds count: %q", len(result.Log), result.Log))
	}
	return err
}

var cues = bufio.NewScanner(os.Stdin)

// say prints a line. On the stage it then waits for its cue, so that a kill lands
// in the same place on every run.
func say(role, text string) {
	fmt.Printf("%-8s %s\n", role, text)
	if os.Getenv(stageVariable) != "" && !cues.Scan() {
		os.Exit(1) // the stage has gone
	}
}
