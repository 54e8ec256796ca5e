package e2e

import (
	"context"
	"encoding/json"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stepkeep/stepkeep/client"
)

// payer charges once.
var payer = defineAgent("payer", func(ctx context.Context, _ []string) (any, error) {
	return client.Run(ctx, "charge", act, client.AtMostOnce())
})

func (s *sidecar) storeID() string {
	s.t.Helper()
	var health struct {
		StoreID string `json:"store_id"`
	}
	check(s.t, json.Unmarshal([]byte(s.stepkeep("health", "--json")), &health))
	if health.StoreID == "" {
		s.t.Fatal("health shows no store ID")
	}
	return health.StoreID
}

func TestASidecarThatComesBackWithAnotherStoreRefusesItsClients(t *testing.T) {
	w := newWorld(t)
	first := w.sidecar.storeID()
	w.destination.holdFirstAttempts()
	agent := w.startUntil("charge", 1, payer)
	w.sidecar.kill()
	w.sidecar.data = t.TempDir()
	w.sidecar.serve()

	agent.fails(1, "another store", first, w.sidecar.storeID())
	wantEqual(t, "the attempts", w.destination.attempts("charge"), []int{1})
	w.sidecar.cli("status", workflowID).exits(1)
}

func TestAClientDoesNotFailOverToAnotherStore(t *testing.T) {
	w, other := newWorld(t), startSidecar(t)
	own := w.sidecar
	w.sidecar = &sidecar{process: own.process, addr: own.addr + "," + other.addr}
	w.sidecar.cli("health").fails(1, "different stores")
	w.destination.holdFirstAttempts()
	agent := w.startUntil("charge", 1, payer)

	own.signal(syscall.SIGSTOP)
	agent.says("another store")
	own.signal(syscall.SIGCONT)
	close(w.destination.release)
	agent.exits(0)
	wantEqual(t, "the attempts", w.destination.attempts("charge"), []int{1})
	other.cli("status", workflowID).exits(1)
}

func TestThePinInTheEnvironmentFollowsAMoveAndNotARestore(t *testing.T) {
	t.Parallel()
	s, dir := startSidecar(t), t.TempDir()
	pin := "STEPKEEP_STORE_ID= " + strings.ToUpper(s.storeID()) + "\r"
	pinned := func() *process {
		return start(t, command(append(s.env(), pin), binary(t, "cmd/stepkeep"), "step", workflowID, "greet", "--", "echo", "hello"))
	}
	pinned().exits(0)
	s.stepkeep("backup", filepath.Join(dir, "backup"))
	s.kill()

	s.stepkeep("migrate", "--from", s.data, "--to", filepath.Join(dir, "moved"))
	s.data = filepath.Join(dir, "moved")
	s.serve()
	pinned().exits(0)
	s.kill()

	s.data = filepath.Join(dir, "restored")
	s.stepkeep("restore", filepath.Join(dir, "backup"), "--data", s.data)
	s.serve()
	pinned().fails(125, "another store")
}
