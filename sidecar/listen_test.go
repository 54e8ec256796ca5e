package sidecar_test

import (
	"crypto/tls"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar"
)

// serve starts a sidecar on the real disk, and checks that it answers.
func serve(t *testing.T, dir, listen string) *sidecar.Sidecar {
	t.Helper()
	s, err := sidecar.Start(sidecar.Config{DataDir: dir, Listen: listen, Logger: quiet})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	wantAnswer(t, s)
	return s
}

func wantAnswer(t *testing.T, s *sidecar.Sidecar) {
	t.Helper()
	if _, err := pb.NewOperatorServiceClient(dial(t, s.Addr())).ListWorkflows(t.Context(), &pb.ListWorkflowsRequest{}); err != nil {
		t.Fatal(err)
	}
}

func wantNoStart(t *testing.T, dir, listen, cause string) {
	t.Helper()
	s, err := sidecar.Start(sidecar.Config{DataDir: dir, Listen: listen, Logger: quiet})
	if err == nil {
		_ = s.Close()
	}
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("on %q: got %v, want %q", listen, err, cause)
	}
}

// socketPath is short, which a path under t.TempDir need not be.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "sk")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

func TestAddressesThatOthersCouldReachAreRefusedBeforeAnythingIsCreated(t *testing.T) {
	// A file cannot be a data directory, so nothing listens even if the guard fails.
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, listen := range []string{"0.0.0.0:0", "[::]:0", "192.0.2.1:0", "sidecar.invalid:0"} {
		wantNoStart(t, file, listen, "needs TLS and tokens")
	}
	wantNoStart(t, file, "7420", "is not an address")
}

func TestBeyondLoopbackNeedsBothTLSAndTokensOrInsecure(t *testing.T) {
	// As above, a start that passes the guard fails at the data directory.
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	tokens := []byte(`{"tokens": []}`)
	for _, c := range []struct {
		config sidecar.Config
		cause  string
	}{
		{sidecar.Config{TLS: &tls.Config{}}, "needs TLS and tokens"},
		{sidecar.Config{Tokens: tokens}, "needs TLS and tokens"},
		{sidecar.Config{TLS: &tls.Config{}, Tokens: []byte{}}, "it is empty"},
		{sidecar.Config{TLS: &tls.Config{}, Tokens: tokens}, file},
		{sidecar.Config{Insecure: true}, file},
	} {
		c.config.DataDir, c.config.Listen, c.config.Logger = file, "192.0.2.1:0", quiet
		if _, err := sidecar.Start(c.config); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("got %v, want %q", err, c.cause)
		}
	}
}

func TestAPortAloneOrLocalhostMeansLoopback(t *testing.T) {
	for _, listen := range []string{":0", "localhost:0"} {
		if addr := serve(t, t.TempDir(), listen).Addr(); !strings.HasPrefix(addr, "127.0.0.1:") {
			t.Errorf("%q listens on %s", listen, addr)
		}
	}
}

func TestAnAddressOrDirectoryInUseIsRefusedAndItsSidecarUnharmed(t *testing.T) {
	for _, listen := range []string{"127.0.0.1:0", "unix://" + socketPath(t)} {
		used, free := t.TempDir(), t.TempDir()
		first := serve(t, used, listen)
		wantNoStart(t, free, first.Addr(), "the address is in use")
		wantNoStart(t, used, "127.0.0.1:0", "in use by another sidecar")
		wantAnswer(t, first)
		serve(t, free, "127.0.0.1:0") // the failed start let go of it
	}
}

func TestASocketIsOwnerOnlyReplacesAStaleOneAndGoesOnClose(t *testing.T) {
	path := socketPath(t)
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	stale.SetUnlinkOnClose(false)
	_ = stale.Close()

	s := serve(t, t.TempDir(), "unix://"+path)
	if info, err := os.Stat(path); err != nil || info.Mode() != fs.ModeSocket|0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(path); !os.IsNotExist(err) {
		t.Errorf("after Close: %v", err)
	}
}

func TestASocketPathThatCannotBeUsedIsRefused(t *testing.T) {
	path := socketPath(t)
	if err := os.WriteFile(path, []byte("notes"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantNoStart(t, t.TempDir(), "unix://"+path, "not a socket")
	wantNoStart(t, t.TempDir(), "unix://"+path+long(100), "over the limit of 103")
	wantNoStart(t, t.TempDir(), "unix://"+path+"-absent/s", "no such file or directory")
	if kept, err := os.ReadFile(path); string(kept) != "notes" {
		t.Errorf("the file holds %q, %v", kept, err)
	}
}
