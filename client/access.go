package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/authority"
)

// Token sets the bearer token. The default is $STEPKEEP_TOKEN, or else what is in
// the file $STEPKEEP_TOKEN_FILE.
func Token(secret string) DialOption { return func(s *dialSettings) { s.token = secret } }

// TLS connects over TLS. By default a client does if its address starts with tls://,
// or if $STEPKEEP_TLS_CA names a file of the authorities to trust in place of the
// system's, or $STEPKEEP_CLIENT_CERT and $STEPKEEP_CLIENT_KEY name a certificate of its own.
func TLS(config *tls.Config) DialOption { return func(s *dialSettings) { s.tls = config } }

// Insecure lets a token go to another machine without TLS, as $STEPKEEP_INSECURE=true does.
func Insecure() DialOption { return func(s *dialSettings) { s.insecure = true } }

// access returns how a client proves itself and checks the sidecar.
func (s *dialSettings) access(a address.Sidecar) (_ []grpc.DialOption, err error) {
	config := s.tls
	if config == nil {
		config, err = tlsFromEnvironment(a.TLS)
		if err != nil {
			return nil, err
		}
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	if config != nil {
		options[0] = grpc.WithTransportCredentials(credentials.NewTLS(config))
	}
	secret := cmp.Or(s.token, os.Getenv("STEPKEEP_TOKEN"))
	if file := os.Getenv("STEPKEEP_TOKEN_FILE"); secret == "" && file != "" {
		b, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("the token file: %w", err)
		}
		secret, _, _ = transform.String(unicode.BOMOverride(transform.Nop), string(b)) // what is not text is refused below
		if strings.TrimSpace(secret) == "" {
			return nil, fmt.Errorf("the token file %s is empty", file)
		}
	}
	host, _, _ := net.SplitHostPort(a.Target)
	local := a.Network == "unix" || host == "localhost" || net.ParseIP(host).IsLoopback()
	switch secret = strings.TrimSpace(strings.TrimPrefix(secret, "\uFEFF")); {
	case secret == "":
		return options, nil
	case strings.ContainsFunc(secret, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, errors.New("the token has a space, or a character that is not ASCII; give the one word that stepkeep token add printed")
	case config == nil && !local && !s.insecure && os.Getenv("STEPKEEP_INSECURE") != "true":
		return nil, fmt.Errorf("the token would cross the network in the clear; use the address tls://%s, or set STEPKEEP_INSECURE=true", a.Target)
	}
	return append(options, grpc.WithPerRPCCredentials(bearer{"authorization": "Bearer " + secret})), nil
}

// tlsFromEnvironment returns nil if nothing asks for TLS.
func tlsFromEnvironment(wanted bool) (_ *tls.Config, err error) {
	ca, cert, key := os.Getenv("STEPKEEP_TLS_CA"), os.Getenv("STEPKEEP_CLIENT_CERT"), os.Getenv("STEPKEEP_CLIENT_KEY")
	if !wanted && ca+cert+key == "" {
		return nil, nil
	}
	config := &tls.Config{}
	if ca != "" {
		config.RootCAs, err = authority.Read(ca)
		if err != nil {
			return nil, fmt.Errorf("$STEPKEEP_TLS_CA: %w", err)
		}
	}
	if cert+key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("$STEPKEEP_CLIENT_CERT and $STEPKEEP_CLIENT_KEY: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

type bearer map[string]string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return b, nil
}

// RequireTransportSecurity is false because access has checked that already.
func (bearer) RequireTransportSecurity() bool { return false }
