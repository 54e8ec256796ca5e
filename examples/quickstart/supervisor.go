package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"os/exec"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar"
)

// A supervisor starts and kills the agent. What it prints comes from the
// sidecar and the service, never from the agent.
type supervisor struct {
	dir      string
	env      []string
	service  *service
	operator pb.OperatorServiceClient
}

func supervise(ctx context.Context, dir string) error {
	paths, err := listFiles(dir)
	if err != nil {
		return err
	}
	data, err := os.MkdirTemp("", "stepkeep-quickstart-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(data)               //nolint:errcheck // it is a temporary directory
	slog.SetLogLoggerLevel(slog.LevelWarn) // the sidecar's routine lines would break up the output
	side, err := sidecar.Start(sidecar.Config{DataDir: data, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer side.Close()
	c, err := client.Dial(side.Addr())
	if err != nil {
		return err
	}
	defer c.Close()
	service := newService(len(paths)/2 + 1)
	server := httptest.NewServer(service.handler())
	defer server.Close()

	s := supervisor{
		dir:      dir,
		env:      append(os.Environ(), "STEPKEEP_ADDR="+side.Addr(), serviceVariable+"="+server.URL),
		service:  service,
		operator: pb.NewOperatorServiceClient(c.Conn()),
	}
	fmt.Printf("An agent counts the lines of %s in %q, one step each, and delivers a report.\n\n", plural(len(paths), "file"), dir)
	return s.stage(ctx)
}

func (s supervisor) stage(ctx context.Context) error {
	first, err := s.execute(ctx, true)
	if err != nil {
		return err
	}
	fmt.Printf("run 1: counted %s, then SIGKILL in the middle of the next\n", plural(first.counts, "file"))

	second, err := s.execute(ctx, true)
	if err != nil {
		return err
	}
	fmt.Printf("run 2: replayed %s, counted %d, delivered the report, then SIGKILL before that was recorded\n",
		plural(first.recorded, "file"), second.counts-first.counts)

	last, err := s.execute(ctx, false)
	if err != nil {
		return err
	}
	fmt.Printf("run 3: replayed %s, counted %d, reconciled the delivery: the service already had it as %s\n\n",
		plural(second.recorded, "file"), last.counts-second.counts, last.receipt)

	switch r := last.delivered; {
	case last.deliveries != 1:
		return fmt.Errorf("the service counted %d deliveries, not 1", last.deliveries)
	case last.lookups == second.lookups:
		return errors.New("the agent finished without asking the service about the delivery")
	case r != report{Files: last.counts, Lines: last.lines}:
		return fmt.Errorf("the report has %d files and %d lines, but the service counted %d and %d", r.Files, r.Lines, last.counts, last.lines)
	}
	fmt.Printf("The report says %s in %s. No recorded step ran twice, and the service counted %s.\n",
		plural(last.lines, "line"), plural(last.counts, "file"), plural(last.deliveries, "delivery"))
	return nil
}

// A standing is how far things have come once the agent has gone.
type standing struct {
	tally
	// recorded is how many files have their count in the journal.
	recorded int
	receipt  string
}

// execute runs the agent until it exits, or kills it when the service stalls.
func (s supervisor) execute(ctx context.Context, wantKill bool) (standing, error) {
	self, err := os.Executable()
	if err != nil {
		return standing{}, err
	}
	cmd := exec.CommandContext(ctx, self, "--", s.dir)
	cmd.Env, cmd.Stderr = s.env, os.Stderr
	if _, err := cmd.StdinPipe(); err != nil {
		return standing{}, err
	}
	if err := cmd.Start(); err != nil {
		return standing{}, err
	}
	var exit error
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		exit = cmd.Wait()
	}()

	killed := false
	select {
	case <-s.service.stalled:
		killed, err = true, cmd.Process.Kill()
		<-exited
	case <-exited:
		err = exit
	}
	switch {
	case err != nil:
		return standing{}, fmt.Errorf("the agent failed: %w", err)
	case killed != wantKill:
		return standing{}, fmt.Errorf("the agent did not stop where it should have; did %q change?", s.dir)
	}

	w, err := s.operator.GetWorkflow(ctx, &pb.GetWorkflowRequest{WorkflowId: workflowID})
	recorded := int(w.GetWorkflow().GetRecordedSteps()) - 1 // less the step "list"
	return standing{s.service.totals(), recorded, w.GetResult().GetJson()}, err
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
