// Package pgtest runs a real PostgreSQL in a temporary directory, for tests.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stepkeep/stepkeep/internal/port"
	"github.com/stepkeep/stepkeep/internal/testing/need"
)

// A Server is one PostgreSQL, which listens on loopback and trusts the user "test".
type Server struct {
	// Addr is its host and port, which a restart keeps.
	Addr string

	bin, dir string
	release  func() // of the port
	process  *exec.Cmd
	exited   chan struct{}
}

// programs returns the directory of the server's programs, or skips the test.
func programs(t testing.TB) string {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // Debian keeps them off the PATH
	if path, err := exec.LookPath("initdb"); err == nil {
		found = append(found, path)
	}
	if len(found) == 0 {
		need.Missing(t, "the server of PostgreSQL 14 or later (apt-get install postgresql)")
	}
	initdb, err := filepath.EvalSymlinks(found[len(found)-1]) // not every program has a link
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Dir(initdb)
}

// background starts a program, and kills it when the test ends.
func background(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have exited
		_ = cmd.Wait()
	})
}

// Start gives a test a server of its own, which it may crash or reconfigure.
func Start(t testing.TB) *Server {
	t.Helper()
	s, err := create(programs(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.remove)
	return s
}

var shared struct {
	sync.Mutex
	server *Server
}

// Shared returns the server that a package's tests share, and starts it if need be.
// The package's TestMain must call [StopShared].
func Shared(t testing.TB) *Server {
	t.Helper()
	bin := programs(t)
	shared.Lock()
	defer shared.Unlock()
	if shared.server == nil {
		var err error
		shared.server, err = create(bin)
		if err != nil {
			t.Fatal(err)
		}
	}
	return shared.server
}

// StopShared removes the server that [Shared] has started, if it has.
func StopShared() {
	shared.Lock()
	defer shared.Unlock()
	if shared.server != nil {
		shared.server.remove()
		shared.server = nil
	}
}

// NewURL returns the URL of a store that nobody has used.
func (s *Server) NewURL() string {
	return "postgres://test@" + s.Addr + "/postgres?sslmode=disable&schema=s" + strings.ToLower(rand.Text())
}

func create(bin string) (_ *Server, err error) {
	s := &Server{bin: bin}
	s.dir, err = os.MkdirTemp("", "stepkeep-postgres-")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.remove()
		}
	}()
	initdb, err := s.command("initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	if err != nil {
		return nil, err
	} else if output, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, output)
	}
	s.Addr, s.release, err = port.Hold()
	if err != nil {
		return nil, err
	}
	return s, s.start()
}

func (s *Server) command(program string, args ...string) (*exec.Cmd, error) {
	if !filepath.IsAbs(program) {
		program = filepath.Join(s.bin, program)
	}
	cmd := exec.Command(program, args...)
	cmd.Dir = s.dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	return cmd, confine(cmd, s.dir)
}

func (s *Server) start() error {
	_, number, _ := net.SplitHostPort(s.Addr)
	cmd, err := s.command("postgres", "-D", "data", "-p", number, "-c", "listen_addresses=127.0.0.1",
		"-c", "unix_socket_directories=", "-c", "max_connections=300")
	if err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // the log says why
	}()
	for deadline := time.After(2 * time.Minute); !s.listens(); {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-exited:
			return errors.New("PostgreSQL did not start:\n" + s.Log())
		case <-deadline:
			return errors.New("PostgreSQL never got ready:\n" + s.Log())
		}
	}
	return nil
}

// listens asks the server's own file, and not whoever has the port.
func (s *Server) listens() bool {
	b, _ := os.ReadFile(filepath.Join(s.dir, "data", "postmaster.pid"))
	lines := strings.Split(string(b), "\n")
	return len(lines) > 7 && lines[0] == fmt.Sprint(s.process.Process.Pid) && strings.TrimSpace(lines[7]) == "ready"
}

// Crash stops the server in immediate mode, so that it has to recover when it starts.
func (s *Server) Crash() {
	if s.process != nil {
		_ = s.process.Process.Signal(syscall.SIGQUIT) // it may have exited
		<-s.exited
		s.process = nil
	}
}

// Restart crashes the server if it runs, and returns when it is ready again.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Crash()
	if err := s.start(); err != nil {
		t.Fatal(err)
	}
}

// Connect returns a connection as a superuser, which is closed when the test ends.
func (s *Server) Connect(t testing.TB) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(context.Background(), s.adminURL())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Exec runs statements as a superuser, each in a transaction of its own.
func (s *Server) Exec(t testing.TB, statements ...string) {
	t.Helper()
	conn := s.Connect(t)
	defer conn.Close(context.Background())
	for _, statement := range statements {
		if _, err := conn.Exec(context.Background(), statement); err != nil {
			t.Fatal(err)
		}
	}
}

// Log returns what the server has logged.
func (s *Server) Log() string {
	b, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return string(b)
}

func (s *Server) remove() {
	s.Crash()
	if s.release != nil {
		s.release()
	}
	_ = os.RemoveAll(s.dir) // it is temporary
}
