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

// An accessFiles is the files that say who may call a sidecar. SIGHUP reads them again.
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
	if (a.cert == "") != (a.key == "") || a.clientCA != "" && a.cert == "" {
		return errors.New("TLS needs both --tls-cert and --tls-key")
	}
	return nil
}

// readTLS returns nil without a certificate. What it returns follows later reads.
func (a *accessFiles) readTLS() (*tls.Config, error) {
	if a.cert == "" {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(a.cert, a.key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	// A resumed session would outlast the authority that admitted it.
	config := &tls.Config{Certificates: []tls.Certificate{pair}, SessionTicketsDisabled: true}
	if a.clientCA != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs, err = authority.Read(a.clientCA)
		if err != nil {
			return nil, fmt.Errorf("--tls-client-ca: %w", err)
		}
	}
	a.current.Store(config)
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return a.current.Load(), nil }}, nil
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
			if _, tlsErr := a.readTLS(); err != nil || tlsErr != nil {
				log.Error("cannot read a file again, so what it held before stands", "error", errors.Join(err, tlsErr))
			} else {
				log.Info("read the tokens and certificates again")
			}
		}
	}()
}
