package main

import (
	"bufio"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A sidecar is a stepkeep serve that a scale workload starts and stops itself.
type sidecar struct {
	cmd      *exec.Cmd
	client   *client.Client
	operator pb.OperatorServiceClient
}

// startSidecar serves the named store, which it creates if need be.
func startSidecar(store string) *sidecar {
	cmd := child(*serverBin, "serve", "--data", filepath.Join(*dataDir, store), "--listen", "127.0.0.1:0")
	out := bufio.NewReader(must(cmd.StdoutPipe()))
	check(cmd.Start())
	line, err := out.ReadString('\n')
	addr, ok := strings.CutPrefix(strings.TrimSpace(line), "stepkeep listening on ")
	if !ok {
		fail("the sidecar did not start: it printed %q (%v)", line, err)
	}
	c := must(client.Dial(addr))
	return &sidecar{cmd: cmd, client: c, operator: pb.NewOperatorServiceClient(c.Conn())}
}

func (s *sidecar) stop() {
	check(s.client.Close())
	check(s.cmd.Process.Signal(syscall.SIGTERM))
	check(s.cmd.Wait())
}

// peakMemory is the most that it has had resident, in MB.
func (s *sidecar) peakMemory() float64 { return megabytes("status", "VmHWM", s.cmd.Process.Pid) }

// contrast adds a measurement at two sizes, and their ratio.
func contrast[T ~int64 | float64](r result, name, unit string, small, large T) {
	r[name+"_small_"+unit], r[name+"_large_"+unit], r[name+"_ratio"] = small, large, float64(large)/float64(small)
}
