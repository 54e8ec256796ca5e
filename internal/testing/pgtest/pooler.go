package pgtest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/stepkeep/stepkeep/internal/port"
	"github.com/stepkeep/stepkeep/internal/testing/need"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// A Pooler is a PgBouncer in front of a server.
type Pooler struct {
	// Addr is its host and port.
	Addr string
	// SocketDir is the directory of its Unix socket.
	SocketDir string

	server string
}

const poolerConfig = `[databases]
* = host=%s port=%s user=test
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir = %s
auth_type = any
admin_users = test
%s
`

// Pooler starts a PgBouncer with these lines in its configuration, such as "pool_mode = session".
func (s *Server) Pooler(t testing.TB, settings ...string) *Pooler {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer") // which is on root's PATH alone
	}
	if err != nil {
		need.Missing(t, "PgBouncer (apt-get install pgbouncer)")
	}
	addr, release, err := port.Hold()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	p := &Pooler{Addr: addr, SocketDir: s.dir, server: s.Addr}
	serverHost, serverPort, _ := net.SplitHostPort(s.Addr)
	_, ownPort, _ := net.SplitHostPort(addr)
	config := fmt.Sprintf(poolerConfig, serverHost, serverPort, ownPort, s.dir, strings.Join(settings, "\n"))
	cmd, err := s.command(program, s.File(t, "pgbouncer-"+ownPort+".ini", []byte(config)))
	if err != nil {
		t.Fatal(err)
	}
	background(t, cmd)
	poll.Until(t, "PgBouncer answers", func() bool { return p.command("SHOW VERSION") == nil })
	return p
}

// File writes a file that a pooler can read, and returns its path.
func (s *Server) File(t testing.TB, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(s.dir, name)
	if err := os.WriteFile(path, content, 0o644); err != nil { // only its directory is private
		t.Fatal(err)
	}
	return path
}

// Through returns one of the server's URLs as it is through the pooler.
func (p *Pooler) Through(url string) string { return strings.Replace(url, p.server, p.Addr, 1) }

// SetMode changes pool_mode while the pooler runs.
func (p *Pooler) SetMode(t testing.TB, mode string) {
	t.Helper()
	if err := p.command("SET pool_mode = '" + mode + "'"); err != nil {
		t.Fatal(err)
	}
}

func (p *Pooler) command(command string) error {
	ctx := context.Background()
	conn, err := pgconn.Connect(ctx, "postgres://test@"+p.Addr+"/pgbouncer?sslmode=disable")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, command).Close()
}
