// Package sidecar is the Stepkeep server. The stepkeep command runs it as a
// process, and a Go program can embed it with [Start].
package sidecar

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/rpc"
	"github.com/stepkeep/stepkeep/sidecar/internal/webhook"
)

// Config sets up a sidecar. The zero value is that of stepkeep serve.
type Config struct {
	// DataDir holds the journal. The default is ./.stepkeep.
	DataDir string
	// Listen is a loopback host:port, where port 0 picks a free one, or
	// unix:///path. The default is 127.0.0.1:7420.
	Listen string
	// MinFree is the free disk space in bytes below which no new step begins.
	// The default is 512 MiB, or a tenth of the volume if that is less, but at
	// least 32 MiB.
	MinFree uint64
	// Logger gets what goes wrong, never a value. The default is slog.Default.
	Logger *slog.Logger
	// WebhookURL, if set, gets a POST when an approval opens or a workflow parks
	// or ends, signed as Standard Webhooks describes.
	WebhookURL string
	// WebhookSecret signs them: at least 24 bytes in base64, after an optional "whsec_".
	WebhookSecret string
	// Store, if set, is used in place of DataDir. The caller closes it, after
	// the sidecar.
	Store journal.Store
}

// A Sidecar is a running server.
type Sidecar struct {
	addr  string
	close func() error
}

// Start opens the journal and serves it until [Sidecar.Close] is called.
//
// If a write to the journal's log fails, the sidecar ends the whole process:
// the disk is then in a state that only a restart can establish.
func Start(cfg Config) (_ *Sidecar, err error) {
	log := cmp.Or(cfg.Logger, slog.Default())
	network, addr, err := listenAddress(cmp.Or(cfg.Listen, address.Default))
	if err != nil {
		return nil, err
	}
	settings, closeWebhook := engine.Config{Logger: log}, func() {}
	if cfg.WebhookURL != "" {
		sender, err := webhook.New(cfg.WebhookURL, cfg.WebhookSecret)
		if err != nil {
			return nil, err
		}
		settings.Notify, closeWebhook = sender.Send, sender.Close
	}
	store, closeStore := cfg.Store, func() error { return nil }
	if store == nil {
		if store, err = pebblestore.Open(cmp.Or(cfg.DataDir, ".stepkeep"), pebblestore.Options{MinFree: cfg.MinFree, Logger: log}); err != nil {
			return nil, err
		}
		closeStore = store.Close
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, closeStore())
		}
	}()

	settings.Store = store
	e, err := engine.New(context.Background(), settings)
	if err != nil {
		return nil, err
	}
	server, err := rpc.NewServer(e)
	if err != nil {
		e.Close(context.Background())
		return nil, err
	}
	listener, dialable, err := listen(network, addr)
	if err != nil {
		server.Stop()
		e.Close(context.Background())
		return nil, err
	}

	timers, stopTimers := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { e.Run(timers) })
	running.Go(func() {
		if err := server.Serve(listener); err != nil {
			log.Error("the sidecar has stopped accepting connections", "error", err)
		}
	})
	return &Sidecar{addr: dialable, close: sync.OnceValue(func() error {
		stopTimers()
		server.Stop()
		running.Wait()
		closeWebhook()
		e.Close(context.Background())
		return closeStore()
	})}, nil
}

// Addr returns the address to dial.
func (s *Sidecar) Addr() string { return s.addr }

// Close lets the calls under way finish, for a few seconds at most, and stops
// the sidecar. Agents keep their leases, and go on when it is started again.
func (s *Sidecar) Close() error { return s.close() }
