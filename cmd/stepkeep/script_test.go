package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"go.uber.org/goleak"

	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

type leakChecked struct{ *testing.M }

func (m leakChecked) Run() int {
	if code := m.M.Run(); code != 0 {
		return code
	}
	if err := goleak.Find(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func TestMain(m *testing.M) {
	testscript.Main(leakChecked{m}, map[string]func(){"stepkeep": main})
}

// TestScripts runs the stories in testdata, with stepkeep as a real process.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		RequireUniqueNames:  true,
		Setup: func(env *testscript.Env) error {
			// A socket's path must be short, which that of $WORK may not be.
			sockets, err := os.MkdirTemp("", "stepkeep")
			env.Defer(func() { _ = os.RemoveAll(sockets) })
			env.Setenv("SOCKETS", sockets)
			// No script may reach a developer's own sidecar at the default address.
			env.Setenv("STEPKEEP_ADDR", "unix://"+sockets+"/none")
			env.Setenv("STEPKEEP_LISTEN", "127.0.0.1:0")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("TZ", "UTC")
			env.Values[processesKey{}] = map[string]*process{}
			return err
		},
		Condition: func(name string) (bool, error) {
			if name != "root" {
				return false, fmt.Errorf("unknown condition %q", name)
			}
			return os.Geteuid() == 0, nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits":     command(exits),
			"start":     command(start),
			"serve":     command(serve),
			"signal":    command(sendSignal),
			"reap":      command(reap),
			"await":     command(await),
			"mode":      command(mode),
			"unescape":  command(unescape),
			"agent":     command(agent),
			"open":      command(open),
			"record":    command(record),
			"effect":    command(effect),
			"doubt":     command(doubt),
			"populate":  command(populate),
			"replays":   command(replays),
			"big-json":  command(bigJSON),
			"sequences": command(sequences),
			"decodes":   command(decodes),
			"json":      command(jsonAt),
			"approval":  command(findApproval),
			"paste":     command(paste),
			"worker":    command(worker),
			"webhook":   command(webhook),
			"certify":   command(certify),
			"lossy":     command(lossy),
			"tamper":    command(tamper),
			"rot":       command(rot),
		},
	})
}

func command(body func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("this command cannot be negated")
		}
		body(ts, args)
	}
}

func number(ts *testscript.TestScript, s string) int {
	n, err := strconv.Atoi(s)
	ts.Check(err)
	return n
}

// exits STATUS ARG... runs stepkeep and checks its exit status.
func exits(ts *testscript.TestScript, args []string) {
	checkExit(ts, ts.Exec("stepkeep", args[1:]...), args[0])
}

func checkExit(ts *testscript.TestScript, err error, want string) {
	got := "exit status 0"
	if err != nil {
		got = err.Error()
	}
	if got != "exit status "+want && got != "signal: "+want {
		ts.Fatalf("got %s, want %s", got, want)
	}
}

type processesKey struct{}

type process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

func processes(ts *testscript.TestScript) map[string]*process {
	return ts.Value(processesKey{}).(map[string]*process)
}

func createFile(ts *testscript.TestScript, name string) io.Writer {
	f, err := os.Create(ts.MkAbs(name))
	ts.Check(err)
	ts.Defer(func() { f.Close() })
	return f
}

// start NAME ARG... starts stepkeep, writing to NAME.out and NAME.err. Unlike
// those of "exec &", they can be read while it runs.
func start(ts *testscript.TestScript, args []string) {
	p := &process{cmd: exec.Command("stepkeep", args[1:]...), done: make(chan struct{})}
	p.cmd.Dir = ts.MkAbs(".")
	p.cmd.Stdout = createFile(ts, args[0]+".out")
	p.cmd.Stderr = createFile(ts, args[0]+".err")
	inherited := []string{
		"STEPKEEP_ADDR", "STEPKEEP_LISTEN", "STEPKEEP_DATA", "STEPKEEP_WEBHOOK_SECRET",
		"GORACE", "GOCOVERDIR", "TZ", "PATH",
	}
	for _, name := range inherited {
		p.cmd.Env = append(p.cmd.Env, name+"="+ts.Getenv(name))
	}
	ts.Check(p.cmd.Start())
	go func() {
		p.err = p.cmd.Wait()
		close(p.done)
	}()
	ts.Defer(func() {
		_ = p.cmd.Process.Kill()
		<-p.done
	})
	processes(ts)[args[0]] = p
}

// serve ARG... starts a sidecar named "sidecar", and points $STEPKEEP_ADDR at it.
func serve(ts *testscript.TestScript, args []string) {
	start(ts, append([]string{"sidecar", "serve"}, args...))
	ts.Setenv("STEPKEEP_ADDR", awaitMatch(ts, "sidecar", ".out", `\Astepkeep listening on (.+)\n\z`)[1])
}

// signal NAME SIGNAL signals a started process.
func sendSignal(ts *testscript.TestScript, args []string) {
	signals := map[string]os.Signal{
		"TERM": syscall.SIGTERM,
		"INT":  syscall.SIGINT,
		"KILL": syscall.SIGKILL,
		"STOP": syscall.SIGSTOP,
		"CONT": syscall.SIGCONT,
		"HUP":  syscall.SIGHUP,
	}
	p := processes(ts)[args[0]].cmd.Process
	ts.Check(p.Signal(signals[args[1]]))
	if args[1] == "STOP" {
		_, err := syscall.Wait4(p.Pid, nil, syscall.WUNTRACED, nil)
		ts.Check(err)
	}
}

// reap NAME STATUS waits for a started process to end, with a number or "killed".
func reap(ts *testscript.TestScript, args []string) {
	p := processes(ts)[args[0]]
	select {
	case <-p.done:
		ts.Logf("%s", ts.ReadFile(args[0]+".err"))
		checkExit(ts, p.err, args[1])
	case <-time.After(poll.Patience):
		ts.Fatalf("%s is still running", args[0])
	}
}

// await NAME SUFFIX REGEXP waits until a started process has written a match.
func await(ts *testscript.TestScript, args []string) {
	awaitMatch(ts, args[0], args[1], args[2])
}

// awaitMatch waits until a file of a started process matches. It gives up early if the process ends.
func awaitMatch(ts *testscript.TestScript, name, suffix, pattern string) []string {
	re := regexp.MustCompile("(?m)" + pattern)
	var match []string
	poll.Holds(func() bool {
		ended := processes(ts)[name].hasEnded() // Check this first, so that its last output is read.
		match = re.FindStringSubmatch(ts.ReadFile(name + suffix))
		return match != nil || ended
	})
	if match == nil {
		ts.Fatalf("no match for %s in:\n%s%s", pattern, ts.ReadFile(name+".out"), ts.ReadFile(name+".err"))
	}
	return match
}

func (p *process) hasEnded() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// mode FILE MODE checks a file's type and permissions, written as ls does.
func mode(ts *testscript.TestScript, args []string) {
	info, err := os.Stat(ts.MkAbs(args[0]))
	ts.Check(err)
	if info.Mode().String() != args[1] {
		ts.Fatalf("%s has mode %v, want %s", args[0], info.Mode(), args[1])
	}
}

// unescape FILE TEXT writes a file, given with Go's escapes. If FILE starts
// with = it sets that variable instead.
func unescape(ts *testscript.TestScript, args []string) {
	text, err := strconv.Unquote(`"` + args[1] + `"`)
	ts.Check(err)
	if args[0][0] == '=' {
		ts.Setenv(args[0][1:], text)
		return
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o600))
}
