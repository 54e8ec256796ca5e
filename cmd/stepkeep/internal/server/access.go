package server

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input"
	"github.com/stepkeep/stepkeep/internal/authority"
)

// accessFiles are the files that say who may call a sidecar. SIGHUP reads them again.
type accessFiles struct {
	cert, key, clientCA, tokens string
	current                     atomic.Pointer[tls.Config]
}

func (a *accessFiles) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&a.cert, "tls-cert", "", "serve TLS with the certificate in this PEM `FILE`")
	flags.StringVar(&a.key, "tls-key", "", "the `FILE` with that certificate's key")
	flags.StringVar(&a.clientCA, "tls-client-ca", "", "admit only clients with a certificate from an authority in this `FILE`")
	flags.StringVar(&a.tokens, "tokens", "", "admit only the tokens in this `FILE`, from \"stepkeep token add\"")
	cmdline.MarkSettings(flags, "tls-cert", "tls-key", "tls-client-ca", "tokens")
}

func (a *accessFiles) check() error {
	anyGiven := a.cert != "" || a.key != "" || a.clientCA != ""
	if anyGiven && (a.cert == "" || a.key == "") {
		return errors.New("TLS needs both --tls-cert and --tls-key")
	}
	return nil
}

// readTLS reads the certificates, and returns nil if there are none. A config that it has
// returned always serves the certificates of the latest read.
func (a *accessFiles) readTLS() (*tls.Config, error) {
	if a.cert == "" {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(a.cert, a.key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	// Session tickets are off, or a client could resume its session after its authority was removed.
	config := &tls.Config{Certificates: []tls.Certificate{pair}, SessionTicketsDisabled: true}
	if a.clientCA != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs, err = authority.Read(a.clientCA)
		if err != nil {
			return nil, fmt.Errorf("--tls-client-ca: %w", err)
		}
	}
	a.current.Store(config)
	latest := func(*tls.ClientHelloInfo) (*tls.Config, error) { return a.current.Load(), nil }
	return &tls.Config{GetConfigForClient: latest}, nil
}

// readTokens returns nil without a file.
func (a *accessFiles) readTokens() ([]byte, error) {
	if a.tokens == "" {
		return nil, nil
	}
	file, err := input.ReadTokens(a.tokens)
	if err != nil {
		return nil, fmt.Errorf("--tokens: %w", err)
	}
	return json.Marshal(file)
}

// reloadOnHangup reads the files again at each SIGHUP, until ctx is done.
func (a *accessFiles) reloadOnHangup(ctx context.Context, log *slog.Logger, setTokens func([]byte) error) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	context.AfterFunc(ctx, func() {
		signal.Stop(hangups)
		close(hangups)
	})
	go func() {
		for range hangups {
			tokens, err := a.readTokens()
			if tokens != nil {
				err = setTokens(tokens)
			}
			_, tlsErr := a.readTLS()
			if err != nil || tlsErr != nil {
				log.Error("cannot read a file again, so what it held before stands", "error", errors.Join(err, tlsErr))
			} else {
				log.Info("read the tokens and certificates again")
			}
		}
	}()
}
