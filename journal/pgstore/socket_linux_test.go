package pgstore

import (
	"net"
	"os"
	"os/user"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
)

func TestKeepalivesReachTheSocket(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).NewURL()
	want := func(parameters string, level, option, value int) {
		t.Helper()
		conn, err := open(t, url+parameters).pool.Acquire(t.Context())
		ok(t, err)
		defer conn.Release()
		ok(t, onSocket(conn.Conn().PgConn().Conn().(*net.TCPConn), func(fd int) error {
			got, err := unix.GetsockoptInt(fd, level, option)
			if got != value {
				t.Errorf("with %q the option is %d, want %d", parameters, got, value)
			}
			return err
		}))
	}
	want("", unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	want("&keepalives=0", unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0)
	want("&keepalives_idle=31", unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 31)
	want("&keepalives_interval=7", unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 7)
	want("&keepalives_count=2", unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 2)
	want("&tcp_user_timeout=9000", unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 9000)
}

func TestRequirepeerChecksWhoRunsTheServer(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	pooler := server.Pooler(t)
	dir, err := os.Stat(pooler.SocketDir)
	ok(t, err)
	owner, err := user.LookupId(strconv.Itoa(int(dir.Sys().(*syscall.Stat_t).Uid)))
	if err != nil {
		t.Skipf("the server's user has no name: %v", err)
	}
	url := withParameters(pooler.Through(server.NewURL()), "host", pooler.SocketDir)
	wantOpen(t, url+"&requirepeer="+owner.Username, "")
	wantOpen(t, url+"&requirepeer=root", `requirepeer names "root"`)
}
