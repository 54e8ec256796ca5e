package pgstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// clientParameters are those of libpq that the driver does not know, each with its
// environment variable. The driver would send them to the server, which refuses them.
var clientParameters = map[string]string{
	"hostaddr":                  "PGHOSTADDR",
	"fallback_application_name": "",
	"keepalives":                "",
	"keepalives_idle":           "",
	"keepalives_interval":       "",
	"keepalives_count":          "",
	"tcp_user_timeout":          "",
	"requirepeer":               "PGREQUIREPEER",
	"requiressl":                "PGREQUIRESSL",
	"ssl_min_protocol_version":  "PGSSLMINPROTOCOLVERSION",
	"ssl_max_protocol_version":  "PGSSLMAXPROTOCOLVERSION",
	"sslcrl":                    "PGSSLCRL",
	"sslcrldir":                 "PGSSLCRLDIR",
	"gssencmode":                "PGGSSENCMODE",
	"replication":               "",

	// These are accepted and ignored. The store sends bytes, only one host takes its writes,
	// it never uses GSSAPI, and no supported server compresses TLS.
	"client_encoding":    "",
	"load_balance_hosts": "",
	"gsslib":             "",
	"gssdelegation":      "",
	"sslcompression":     "",
}

// unsupported are the parameters of libpq that are refused with any value.
var unsupported = []string{
	"oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope", "scram_client_key", "scram_server_key", "sslkeylogfile",
}

// parameters are the values of clientParameters and unsupported. An empty one is not set.
type parameters map[string]string

// libpqParameters picks the parameters out of those of a URL and its service file, or else from the environment.
func libpqParameters(all map[string]string) parameters {
	p := parameters{}
	for name, variable := range clientParameters {
		value, given := all[name]
		if !given && variable != "" {
			value = os.Getenv(variable)
		}
		p[name] = value
	}
	for _, name := range unsupported {
		p[name] = all[name]
	}
	return p
}

// apply gives the parameters their effect, all but hostaddr, and keeps them from the server.
func (p parameters) apply(c *pgconn.Config) error {
	for name := range p {
		delete(c.RuntimeParams, name)
	}
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], p["fallback_application_name"], "stepkeep")
	if err := p.refuseUnsupported(); err != nil {
		return err
	}
	if err := p.applyToSockets(c); err != nil {
		return err
	}
	return p.applyToTLS(c)
}

// refuseUnsupported fails rather than connect with less protection than was asked for.
func (p parameters) refuseUnsupported() error {
	for _, name := range unsupported {
		if p[name] != "" {
			return fmt.Errorf("stepkeep does not support %s; remove it", name)
		}
	}
	if !slices.Contains([]string{"", "disable", "prefer"}, p["gssencmode"]) {
		return errors.New("gssencmode must be disable or prefer, since stepkeep has no GSSAPI; encrypt with sslmode=verify-full")
	}
	if !slices.Contains([]string{"", "0", "false", "off", "no"}, strings.ToLower(p["replication"])) {
		return errors.New("a replication connection cannot keep a journal; remove replication")
	}
	return nil
}

func (p parameters) applyToSockets(c *pgconn.Config) error {
	numbers := map[string]int{"keepalives": 1}
	for _, name := range []string{"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"} {
		if p[name] == "" {
			continue
		}
		number, err := strconv.ParseInt(strings.TrimSpace(p[name]), 10, 32)
		if err != nil {
			return fmt.Errorf("%s must be a whole number", name)
		}
		numbers[name] = int(number)
	}
	dialer := &net.Dialer{
		KeepAlive: -1, // There are none, unless KeepAliveConfig enables them.
		KeepAliveConfig: net.KeepAliveConfig{
			Enable:   numbers["keepalives"] != 0,
			Idle:     time.Duration(numbers["keepalives_idle"]) * time.Second,
			Interval: time.Duration(numbers["keepalives_interval"]) * time.Second,
			Count:    numbers["keepalives_count"],
		},
	}
	c.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		if tcp, ok := conn.(*net.TCPConn); ok && numbers["tcp_user_timeout"] > 0 {
			err = setUserTimeout(tcp, numbers["tcp_user_timeout"])
		}
		if socket, ok := conn.(*net.UnixConn); ok && p["requirepeer"] != "" {
			err = requirePeer(socket, p["requirepeer"])
		}
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return conn, nil
	}
	return nil
}

var tlsVersions = map[string]uint16{
	"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
}

func (p parameters) applyToTLS(c *pgconn.Config) error {
	oldest, knowsOldest := tlsVersions[strings.ToLower(p["ssl_min_protocol_version"])]
	newest, knowsNewest := tlsVersions[strings.ToLower(p["ssl_max_protocol_version"])]
	if !knowsOldest || !knowsNewest {
		return errors.New("ssl_min_protocol_version and ssl_max_protocol_version must be TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3")
	}
	if newest != 0 && newest < cmp.Or(oldest, tls.VersionTLS12) {
		return errors.New("ssl_max_protocol_version is below ssl_min_protocol_version, which is TLSv1.2 by default")
	}
	all := routes(c)
	if p["requiressl"] == "1" {
		all = slices.DeleteFunc(all, func(route *pgconn.FallbackConfig) bool { return route.TLSConfig == nil && !isSocket(route.Host) })
		if len(all) == 0 {
			return errors.New("requiressl=1 contradicts sslmode=disable; remove one")
		}
		setRoutes(c, all)
	}
	revoked := revocations{file: p["sslcrl"], dir: p["sslcrldir"]}
	for _, route := range all {
		if route.TLSConfig == nil {
			continue
		}
		route.TLSConfig.MinVersion = oldest
		route.TLSConfig.MaxVersion = newest
		if route.TLSConfig.RootCAs != nil && revoked != (revocations{}) {
			route.TLSConfig.VerifyConnection = revoked.check
		}
	}
	return nil
}
