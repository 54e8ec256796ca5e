package sidecar_test

import (
	"net"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/sidecar"
)

func TestStartRefusesAStoreThatItCannotUseAndShowsNoPassword(t *testing.T) {
	down, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer down.Close()
	go func() {
		for conn, err := down.Accept(); err == nil; conn, err = down.Accept() {
			_ = conn.Close()
		}
	}()
	url := "postgres://me:hunter2@" + down.Addr().String() + "/agents"
	for mention, config := range map[string]sidecar.Config{
		"cannot use PostgreSQL (host 127.0.0.1": {StoreURL: url},
		"cannot go with DataDir":                {StoreURL: url, DataDir: t.TempDir()},
		"goes in StoreURL":                      {DataDir: url},
		"no PostgreSQL URL":                     {StoreURL: t.TempDir()},
	} {
		config.Listen = "127.0.0.1:0"
		_, err := sidecar.Start(config)
		if err == nil || !strings.Contains(err.Error(), mention) || strings.Contains(err.Error(), "hunter2") ||
			strings.Contains(err.Error(), "\n") {
			t.Errorf("got %q, want one line with %q and no password", err, mention)
		}
	}
}
