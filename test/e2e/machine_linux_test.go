package e2e

import (
	"os"
	"os/user"
	"path/filepath"
	"syscall"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/relay"
)

// asUser runs the stepkeep binary as a user who is not root. It returns a directory of that user's too.
func asUser(t *testing.T, uid uint32) (run func(env []string, args ...string) *process, dir string) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can run a process as another user")
	}
	dir, err := os.MkdirTemp("", "user")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chown(dir, int(uid), int(uid)))
	check(t, os.Chmod(dir, 0o755))
	program := filepath.Join(dir, "stepkeep")
	check(t, os.WriteFile(program, []byte(readFile(t, binary(t, "cmd/stepkeep"))), 0o755))
	return func(env []string, args ...string) *process {
		cmd := command(env, program, args...)
		cmd.Dir = dir
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		return start(t, cmd)
	}, dir
}

func TestWithoutTokensOnlyTheSidecarsUserAndRootGetIn(t *testing.T) {
	owner, dir := asUser(t, 61001)
	stranger, _ := asUser(t, 61002)
	serve := func(listen string, flags ...string) *sidecar {
		s := &sidecar{process: owner(nil, append([]string{"serve", "--data", "data", "--listen", listen}, flags...)...)}
		s.awaitAddress()
		return s
	}

	s := serve("127.0.0.1:0")
	owner(s.env(), "start", "job", workflowID).exits(0)
	for _, args := range [][]string{{"list"}, {"cancel", workflowID}, {"watch", workflowID}, {"step", "other", "one", "--", "true"}} {
		refused := stranger(s.env(), args...)
		refused.await("its end", refused.ended)
		wantText(t, refused.output(), "uid 61002", "--allow-other-users")
	}
	stranger(s.env(), "health").exits(0)
	s.stepkeep("pause", workflowID)
	history := s.history()
	wantEqual(t, "the actors", []string{history[0].GetActor(), history[len(history)-1].GetActor()}, []string{"uid 61001", "root"})
	s.kill()

	for _, listen := range []string{"127.0.0.1:0", "unix://" + dir + "/socket"} {
		s = serve(listen, "--allow-other-users")
		stranger(s.env(), "resume", workflowID).exits(0)
		history = s.history()
		wantEqual(t, "the actor", history[len(history)-1].GetActor(), "uid 61002")
		s.stepkeep("pause", workflowID)
		s.kill()
	}
}

func TestWhatAnAdminDoesIsLogged(t *testing.T) {
	t.Parallel()
	s, file := startSidecar(t), filepath.Join(t.TempDir(), "export")
	me, err := user.Current()
	check(t, err)
	s.stepkeep("step", workflowID, "one", "--last", "--", "true")
	check(t, os.WriteFile(file, []byte(s.stepkeep("export", workflowID)), 0o600))
	s.stepkeep("backup", file+".backup")
	s.stepkeep("delete", workflowID)
	s.stepkeep("import", file)
	for _, call := range []string{"ExportWorkflow", "Backup", "DeleteWorkflow", "ImportWorkflow"} {
		s.says("call=" + call + " actor=" + me.Username)
	}
	s.says("workflow=job result=OK")
}

func TestAnAgentBehindALocalProxyKeepsItsLeaseUntilItDies(t *testing.T) {
	t.Parallel()
	own := startSidecarAt(t, "127.0.0.1:0")
	proxy := relay.Start(t, own.addr)
	w := world{&sidecar{process: own.process, addr: proxy.Addr()}, startDestination(t)}
	w.destination.holdFirstAttempts()
	agent := w.startUntil("charge", 1, payer)

	proxy.Cut()
	agent.says("waiting for the Stepkeep sidecar")
	wantEqual(t, "the state while it is cut off", own.workflow().GetState(), pb.WorkflowState_WORKFLOW_STATE_RUNNING)
	proxy.Mend()
	close(w.destination.release)
	agent.exits(0)
	wantEqual(t, "the crashes", own.workflow().GetCrashes(), 0)

	own.stepkeep("delete", workflowID)
	w.destination = startDestination(t)
	w.destination.holdFirstAttempts()
	w.startUntil("charge", 1, payer).kill()
	own.says("cause=disconnected")
}

// The script is a session of its own, as under systemd or cron.
func TestAStepLeavesTheStoppedJobsOfItsScriptAlone(t *testing.T) {
	t.Parallel()
	const script = `
		sleep 60 >/dev/null 2>&1 &
		kill -STOP $!
		until grep -q '^State:.T' /proc/$!/status; do sleep 0.01; done
		"$0" step job one -- sleep 0.1
		grep '^State' /proc/$!/status
		kill -KILL $!`
	cmd := command(startSidecar(t).env(), "sh", "-c", script, binary(t, "cmd/stepkeep"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: true}
	wantText(t, start(t, cmd).exits(0), "stopped")
}
