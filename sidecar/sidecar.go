// Package sidecar is the Stepkeep server. The stepkeep command runs it as a
// process, and a Go program can embed it with [Start].
package sidecar

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/token"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/identity"
	"github.com/stepkeep/stepkeep/sidecar/internal/peer"
	"github.com/stepkeep/stepkeep/sidecar/internal/rpc"
	"github.com/stepkeep/stepkeep/sidecar/internal/webhook"
)

// Config sets up a sidecar. The zero value is that of stepkeep serve.
type Config struct {
	// DataDir holds the journal. The default is the nearest .stepkeep that this user owns, from
	// the working directory up to the root of its git repository, or else a new ./.stepkeep.
	DataDir string
	// StoreURL, if set, keeps the journal in PostgreSQL, where several sidecars can share
	// it: postgres://USER@HOST/DATABASE, with libpq's parameters and variables. The parameter
	// schema is stepkeep by default. It cannot go with DataDir or MinFree.
	StoreURL string
	// Listen is host:port, where port 0 picks a free one, or unix:///path. The
	// default is 127.0.0.1:7420. Beyond loopback it needs TLS and Tokens, or Insecure.
	Listen string
	// TLS, if set, is served in place of plain text. Set its ClientAuth for mutual TLS.
	TLS *tls.Config
	// Tokens is the content of a file from "stepkeep token add". Without it, this
	// process's user and root are admins, and on Linux nobody else is let in.
	Tokens []byte
	// AllowOtherUsers makes every user of this machine an admin, if there are no Tokens.
	AllowOtherUsers bool
	// Insecure lets other machines connect without TLS or without tokens.
	Insecure bool
	// Retain, if set, deletes a workflow that has ended once it has had no event for
	// this long, unless something still needs it. Its ID can then run again.
	Retain time.Duration
	// MinFree is the free disk space in bytes below which no new step begins.
	// The default is 512 MiB, or a tenth of the volume if that is less, but at
	// least 32 MiB.
	MinFree uint64
	// Logger gets what an operator needs to know, never a value. The default is slog.Default.
	Logger *slog.Logger
	// WebhookURL, if set, gets a POST when an approval opens or a workflow parks
	// or ends, signed as Standard Webhooks describes.
	WebhookURL string
	// WebhookSecret signs the notifications: at least 24 bytes in base64, after an optional
	// "whsec_". To rotate it, add a space and a second secret that starts with "whsec_".
	// Each notification is then signed with both.
	WebhookSecret string
	// Metrics, if set, is an address like Listen, where /metrics is served to Prometheus
	// over plain HTTP. Beyond loopback it needs MetricsPublic or Insecure.
	Metrics string
	// MetricsPublic lets other machines read the metrics.
	MetricsPublic bool
	// OTLPEndpoint, if set, is the URL of a collector that takes OpenTelemetry spans
	// over HTTP. Its headers come from $OTEL_EXPORTER_OTLP_HEADERS.
	OTLPEndpoint string
	// Store, if set, is used in place of DataDir or StoreURL. The caller closes it,
	// after the sidecar.
	Store journal.Store
}

// A Sidecar is a running server.
type Sidecar struct {
	addr   string
	server *rpc.Server
	close  func() error
}

// Start opens the journal and serves it until [Sidecar.Close] is called.
//
// If a write to the journal's write-ahead log fails, the sidecar ends the whole
// process, since only a restart can find out what has reached the disk.
func Start(cfg Config) (_ *Sidecar, err error) {
	log := cmp.Or(cfg.Logger, slog.Default())
	secured := cfg.TLS != nil && cfg.Tokens != nil
	network, addr, err := listenAddress(cmp.Or(cfg.Listen, address.Default), secured || cfg.Insecure)
	if err != nil {
		return nil, err
	}
	var tokens *token.File
	if cfg.Tokens != nil {
		tokens, err = parseTokens(cfg.Tokens)
		if err != nil {
			return nil, err
		}
	}
	settings := engine.Config{Logger: log, Retain: cfg.Retain}
	closeWebhook := func() {}
	if cfg.WebhookURL != "" {
		sender, err := webhook.New(cfg.WebhookURL, cfg.WebhookSecret)
		if err != nil {
			return nil, err
		}
		settings.Notify = sender.Send
		closeWebhook = sender.Close
	}
	served, err := openStore(cfg, log)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, served.close())
		}
	}()

	storeID, err := identity.Of(context.Background(), served.store)
	if err != nil {
		return nil, err
	}
	observer, metricsAddr, err := newTelemetry(cfg, served.store, log)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			observer.Close()
		}
	}()

	settings.Store = served.store
	settings.Observer = observer.Observer()
	e, err := engine.New(context.Background(), settings)
	if err != nil {
		return nil, err
	}
	anyUser := cfg.AllowOtherUsers || cfg.Insecure
	server, err := rpc.NewServer(e, rpc.Config{
		StoreID:    storeID,
		TLS:        cfg.TLS,
		Tokens:     tokens,
		AnyUser:    anyUser,
		TurnedAway: settings.Observer.Refused,
		Logger:     log,
	})
	if err != nil {
		e.Close(context.Background())
		return nil, err
	}
	listener, dialable, err := listen(network, addr, cfg.AllowOtherUsers)
	if err != nil {
		server.Stop()
		e.Close(context.Background())
		return nil, err
	}

	if cfg.TLS != nil && network == "tcp" {
		dialable = address.TLS + dialable
	}
	observer.Start(e)
	log.Info("the sidecar has started",
		"address", dialable, "store", served.name, "store_id", storeID, "metrics", metricsAddr, "traces", cfg.OTLPEndpoint != "")
	if !peer.Supported && tokens == nil && !anyUser && network == "tcp" {
		log.Warn("this system does not tell who calls, so every user of this machine is an admin; " +
			"to prevent that, use a unix socket or tokens")
	}
	timers, stopTimers := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { e.Run(timers) })
	running.Go(func() {
		if err := server.Serve(listener); err != nil {
			log.Error("the sidecar has stopped accepting connections", "error", err)
		}
	})
	shutDown := func() error {
		stopTimers()
		server.Stop()
		running.Wait()
		closeWebhook()
		e.Close(context.Background())
		observer.Close()
		defer log.Info("the sidecar has stopped")
		return served.close()
	}
	return &Sidecar{addr: dialable, server: server, close: sync.OnceValue(shutDown)}, nil
}

func parseTokens(document []byte) (*token.File, error) {
	file, err := token.Parse(document)
	if err != nil {
		return nil, fmt.Errorf("the tokens cannot be used: %w", err)
	}
	return &file, nil
}

// SetTokens replaces [Config.Tokens], and ends the streams of any token that is gone
// or has changed. After an error the old ones stand.
func (s *Sidecar) SetTokens(document []byte) error {
	tokens, err := parseTokens(document)
	if err == nil {
		s.server.SetTokens(tokens)
	}
	return err
}

// Addr returns the address to dial.
func (s *Sidecar) Addr() string { return s.addr }

// Close lets the calls under way finish, for a few seconds at most, and stops
// the sidecar. Agents keep their leases, and go on when it is started again.
func (s *Sidecar) Close() error { return s.close() }
