package transport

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

// accessOptions returns the options with which the client authenticates itself and the sidecar at addr.
func (c Config) accessOptions(addr address.Sidecar) (_ []grpc.DialOption, err error) {
	tlsConfig := c.TLS
	if tlsConfig == nil {
		tlsConfig, err = tlsFromEnvironment(addr.TLS)
		if err != nil {
			return nil, err
		}
	}
	security := insecure.NewCredentials()
	if tlsConfig != nil {
		security = credentials.NewTLS(tlsConfig)
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(security)}

	token, err := c.readToken()
	if err != nil {
		return nil, err
	}
	if token == "" {
		return options, nil
	}
	allowsCleartext := c.Insecure || os.Getenv("STEPKEEP_INSECURE") == "true"
	if tlsConfig == nil && !isLocal(addr) && !allowsCleartext {
		const advice = "use the address tls://%s, or set STEPKEEP_INSECURE=true"
		return nil, fmt.Errorf("the token would cross the network in the clear; "+advice, addr.Target)
	}
	return append(options, grpc.WithPerRPCCredentials(bearer{"authorization": "Bearer " + token})), nil
}

// readToken returns the token from the configuration or the environment, or "" if there is none.
func (c Config) readToken() (string, error) {
	token := cmp.Or(c.Token, os.Getenv("STEPKEEP_TOKEN"))
	if file := os.Getenv("STEPKEEP_TOKEN_FILE"); token == "" && file != "" {
		contents, err := os.ReadFile(file)
		if err != nil {
			return "", fmt.Errorf("the token file: %w", err)
		}
		// The file may be UTF-16. Whatever does not decode to a token is refused below.
		token, _, _ = transform.String(unicode.BOMOverride(transform.Nop), string(contents))
		if strings.TrimSpace(token) == "" {
			return "", fmt.Errorf("the token file %s is empty", file)
		}
	}
	token = strings.TrimSpace(strings.TrimPrefix(token, "\uFEFF"))
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", errors.New("the token has a space, or a character that is not ASCII; give the one word that stepkeep token add printed")
	}
	return token, nil
}

func isLocal(addr address.Sidecar) bool {
	host, _, _ := net.SplitHostPort(addr.Target)
	return addr.Network == "unix" || host == "localhost" || net.ParseIP(host).IsLoopback()
}

// tlsFromEnvironment returns the TLS configuration that the environment describes. It returns
// nil if neither the environment nor the address wants TLS.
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

// A bearer adds the token to each call.
type bearer map[string]string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return b, nil
}

// RequireTransportSecurity is false because accessOptions has checked that already.
func (bearer) RequireTransportSecurity() bool { return false }
