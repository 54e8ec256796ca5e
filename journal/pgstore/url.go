package pgstore

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	neturl "net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// defaultPool is how many connections each of the two pools may have, unless the URL
// has pool_max_conns.
const defaultPool = 8

var schemaName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,62}$`)

// A target is what a URL says: where the store is, and how to connect to it.
type target struct {
	config *pgxpool.Config
	schema schema
	// synchronousCommit is set in each session, since a pooler refuses or drops
	// it as a parameter of the connection. If it is empty, the server decides.
	synchronousCommit string
}

func parse(url string) (target, error) {
	config, err := parseConfig(url)
	if err != nil {
		return target{}, fmt.Errorf("the PostgreSQL URL cannot be used: %s", parseFault(err))
	}
	c := config.ConnConfig
	name := cmp.Or(c.RuntimeParams["schema"], "stepkeep")
	if !schemaName.MatchString(name) {
		return target{}, fmt.Errorf("%q cannot name the schema; "+
			"use at most 63 lower-case letters, digits and underscores, and no digit first", name)
	}
	t := target{config: config, schema: schema(name), synchronousCommit: c.RuntimeParams["synchronous_commit"]}
	delete(c.RuntimeParams, "schema")
	delete(c.RuntimeParams, "synchronous_commit")
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, heartbeatTimeout)
	// A standby would show old heads, so of several hosts this picks the primary.
	c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	return t, nil
}

// parseConfig is the driver's ParseConfig, with the parameters of libpq that the driver lacks.
func parseConfig(url string) (*pgxpool.Config, error) {
	// With these overrides the driver lists each host once, however many ports there are.
	outline, err := pgconn.ParseConfig(withParameters(url, "port", "5432", "sslmode", "disable", "sslrootcert", ""))
	if err != nil {
		return nil, err
	}
	given := libpqParameters(outline.RuntimeParams)
	var addresses []string
	if given["hostaddr"] != "" {
		addresses = strings.Split(given["hostaddr"], ",")
		hosts, err := hostsAt(addresses, outline)
		if err != nil {
			return nil, err
		}
		url = withParameters(url, "host", strings.Join(hosts, ","))
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	if outline.RuntimeParams["pool_max_conns"] == "" {
		config.MaxConns = defaultPool
	}
	c := &config.ConnConfig.Config
	redirect(c, addresses)
	return config, given.apply(c)
}

// withParameters overrides parameters of a URL. They come as pairs of a name and a value.
func withParameters(url string, pairs ...string) string {
	for pair := range slices.Chunk(pairs, 2) {
		separator := "&"
		if !strings.Contains(url, "?") {
			separator = "?"
		} else if strings.HasSuffix(url, "?") || strings.HasSuffix(url, "&") {
			separator = ""
		}
		value := strings.ReplaceAll(neturl.QueryEscape(pair[1]), "+", "%20") // libpq does not read a plus as a space.
		url += separator + pair[0] + "=" + value
	}
	return url
}

// routes returns the ways to a server that the driver tries, in order: one for each
// host, or two if sslmode allows both TLS and plain text.
func routes(c *pgconn.Config) []*pgconn.FallbackConfig {
	first := &pgconn.FallbackConfig{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}
	return append([]*pgconn.FallbackConfig{first}, c.Fallbacks...)
}

func setRoutes(c *pgconn.Config, all []*pgconn.FallbackConfig) {
	c.Host, c.Port, c.TLSConfig = all[0].Host, all[0].Port, all[0].TLSConfig
	c.Fallbacks = all[1:]
}

func isSocket(host string) bool {
	network, _ := pgconn.NetworkAddress(host, 0)
	return network == "unix"
}

// hostsAt returns the name of the host at each address of hostaddr. The name is what a
// certificate and the password file must have. An address with no name stands for itself.
func hostsAt(addresses []string, outline *pgconn.Config) ([]string, error) {
	var hosts []string
	for _, route := range routes(outline) {
		hosts = append(hosts, route.Host)
	}
	if len(hosts) == 1 && (isSocket(hosts[0]) || hosts[0] == "localhost") { // These are the defaults, where no host is given.
		hosts = slices.Repeat(hosts, len(addresses))
	}
	if len(hosts) != len(addresses) {
		return nil, fmt.Errorf("it has %d hosts and %d addresses in hostaddr; give one for each", len(hosts), len(addresses))
	}
	for i, address := range addresses {
		if address == "" {
			continue
		}
		if _, err := netip.ParseAddr(address); err != nil {
			return nil, errors.New("hostaddr must have numeric IP addresses; give a name as the host")
		}
		if isSocket(hosts[i]) {
			hosts[i] = address
		}
	}
	return hosts, nil
}

// redirect sends the connections for each host to its address, if it has one.
func redirect(c *pgconn.Config, addresses []string) {
	all := routes(c)
	sockets := 0
	for _, route := range all {
		if isSocket(route.Host) {
			sockets++
		}
	}
	rest := all
	for _, address := range addresses {
		// count is how many routes this host has. A socket has one, and every other host has the same number.
		count := 1
		if !isSocket(rest[0].Host) {
			count = (len(all) - sockets) / (len(addresses) - sockets)
		}
		for _, route := range rest[:count] {
			route.Host = cmp.Or(address, route.Host)
		}
		rest = rest[count:]
	}
	setRoutes(c, all)
}

var quotedURL = regexp.MustCompile("(?s)^cannot parse `.*`: ")

// parseFault drops the URL from the driver's error, which cannot hide a password that is not escaped.
func parseFault(err error) string {
	fault := quotedURL.ReplaceAllString(err.Error(), "")
	if strings.HasPrefix(fault, "failed to parse as") {
		return "it is malformed; write postgres://USER:PASSWORD@HOST:PORT/DATABASE, " +
			"and percent-encode the password or put it in $PGPASSWORD"
	}
	return fault
}
