package e2e

import (
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestHarnessPrintsWhatTheReadmeShows(t *testing.T) {
	t.Parallel()
	wantInReadme(t, "A scripted stand-in", example(t, "harness").exits(0))
}

func TestHarnessRefusesADirectoryWithOtherFiles(t *testing.T) {
	t.Parallel()
	dir, files := t.TempDir(), map[string]string{"stats/mean.go": "mine"}
	writeFiles(t, dir, files)
	example(t, "harness", "-agent", dir).fails(1, "has files that the harness did not make")
	wantEqual(t, "the directory", readFiles(t, dir), files)
}

// The seed fixes the victims, and how many lines and how long each agent gets.
func TestHarnessKilledAtRandomCountsOnlyAuditedRounds(t *testing.T) {
	t.Parallel()
	kills, seed := setting(t, "STEPKEEP_KILLS", 12), setting(t, "STEPKEEP_SEED", 1)
	s, dir, temp, random := startSidecar(t), t.TempDir(), t.TempDir(), rand.New(rand.NewPCG(seed, 2))
	// run starts an agent that goes on past a number of lines, and stops at the next.
	run := func(lines int) *process {
		cmd := command(append(s.env(), "TMPDIR="+temp, "HARNESS_STAGED=1"), binary(t, "examples/harness"), "-agent", dir)
		stdin, cues, err := os.Pipe()
		check(t, err)
		defer stdin.Close()
		t.Cleanup(func() { _ = cues.Close() })
		_, err = cues.WriteString(strings.Repeat("\n", lines))
		check(t, err)
		cmd.Stdin = stdin
		cmd.SysProcAttr = &syscall.SysProcAttr{}
		if childAttributes != nil {
			*cmd.SysProcAttr = *childAttributes
		}
		cmd.SysProcAttr.Setpgid = true // so that a kill takes its go test too
		return start(t, cmd)
	}

	var lastWords []string
	for range min(kills, 18) { // the harness parks after 20 deaths in one step
		lines := 2 + random.IntN(3)
		agent := run(lines)
		agent.await("its next lines", func() bool { return strings.Count(agent.stdout.String(), "\n") >= lines || agent.ended() })
		time.Sleep(time.Duration(random.Int64N(int64(time.Millisecond << random.IntN(7)))))
		_ = syscall.Kill(-agent.cmd.Process.Pid, syscall.SIGKILL) // it may have ended
		<-agent.done
		if agent.cmd.ProcessState.Exited() {
			agent.exits(0)
			break
		}
		said := strings.Split(agent.exits(-1), "\n")
		lastWords = append(lastWords, said[len(said)-1])
		if random.IntN(3) == 0 {
			s.kill()
			s.serve()
		}
	}
	t.Logf("seed %d: killed after\n%s", seed, strings.Join(lastWords, "\n"))
	if len(lastWords) == 0 {
		t.Error("no kill landed, so nothing was tested")
	}

	wantText(t, run(100).exits(0), `2 rounds count: ["Mean is done." "Median is done, for even lengths too."]`)
	module := filepath.Join(dir, "stats")
	wantEqual(t, "the module's files", slices.Sorted(maps.Keys(readFiles(t, module))),
		[]string{"go.mod", "mean.go", "median.go", "stats_test.go"})
	wantText(t, goTool(t, module, "test", "-vet=off", "-v"), "--- PASS: TestMean", "--- PASS: TestMedian")

	c, err := client.Dial(s.addr)
	check(t, err)
	defer c.Close()
	list, err := pb.NewOperatorServiceClient(c.Conn()).ListCheckpoints(t.Context(),
		&pb.ListCheckpointsRequest{WorkflowId: "harness", IncludeSetAside: true})
	check(t, err)
	var states []string
	for _, checkpoint := range slices.Backward(list.GetCheckpoints()) {
		states = append(states, strings.TrimPrefix(checkpoint.GetState().String(), "CHECKPOINT_STATE_"))
	}
	wantEqual(t, "the checkpoints", states, []string{"CAPTURED", "VERIFIED", "REJECTED", "REJECTED", "VERIFIED"})
	wantText(t, s.stepkeep("verify"), "no damage")
}
