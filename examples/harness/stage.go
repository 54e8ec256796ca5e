package main

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar"
)

// stageVariable makes the agent wait for a cue after each line.
const stageVariable = "HARNESS_STAGED"

// stage runs the agent, with a sidecar and a directory of its own, and kills it twice.
func stage(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "harness")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	slog.SetLogLoggerLevel(slog.LevelWarn) // the sidecar's routine lines would break up the output
	s, err := sidecar.Start(sidecar.Config{DataDir: filepath.Join(dir, "journal"), Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer s.Close()

	fmt.Print("A scripted stand-in for a model edits a Go module. A round counts only if the real go test agrees.\n\n")
	work := filepath.Join(dir, "work")
	for _, run := range []struct{ killAt, when string }{
		{"wrote median.go", "halfway through an edit"},
		{"rewind", "with a rejected edit on disk"},
		{},
	} {
		if err := runAgent(ctx, s.Addr(), work, run.killAt); err != nil {
			return err
		} else if run.killAt != "" {
			fmt.Printf("-------- SIGKILL %s; the agent starts again\n", run.when)
		}
	}
	return conclude(ctx, s.Addr(), work)
}

// runAgent passes on the agent's lines. It kills it at the first that has killAt, unless that is empty.
func runAgent(ctx context.Context, addr, dir, killAt string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, "-agent", dir)
	cmd.Env, cmd.Stderr = append(os.Environ(), "STEPKEEP_ADDR="+addr, "GOTMPDIR="+filepath.Dir(dir), stageVariable+"=1"), os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // so that it stops its go test
	cue, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	said, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for lines := bufio.NewScanner(said); lines.Scan(); fmt.Fprintln(cue) {
		fmt.Println(lines.Text())
		if killAt != "" && strings.Contains(lines.Text(), killAt) {
			err := cmd.Process.Kill()
			_ = cmd.Wait() // it reports the kill
			return err
		}
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("the agent failed: %w", err)
	} else if killAt != "" {
		return fmt.Errorf("the agent never said %q", killAt)
	}
	return nil
}

// conclude reports what the sidecar and the directory show, whatever the agent said.
func conclude(ctx context.Context, addr, dir string) error {
	m, err := claim(dir)
	if err != nil {
		return err
	}
	files, err := m.read()
	if err != nil {
		return err
	}
	if names := slices.Sorted(maps.Keys(files)); tampered(files) != "" || len(files) != len(given) {
		return fmt.Errorf("a rejected edit has left its mark on %v", names)
	}
	c, err := client.Dial(addr)
	if err != nil {
		return err
	}
	defer c.Close()
	list, err := pb.NewOperatorServiceClient(c.Conn()).ListCheckpoints(ctx,
		&pb.ListCheckpointsRequest{WorkflowId: workflowID, IncludeSetAside: true})
	if err != nil {
		return err
	}
	count := map[pb.CheckpointState]int{}
	for _, checkpoint := range list.GetCheckpoints() {
		count[checkpoint.GetState()]++
	}
	fmt.Printf("\nThe journal has %d verified rounds and %d rejected ones. The tests are back, and middle.go is gone.\n",
		count[pb.CheckpointState_CHECKPOINT_STATE_VERIFIED], count[pb.CheckpointState_CHECKPOINT_STATE_REJECTED])
	return nil
}
