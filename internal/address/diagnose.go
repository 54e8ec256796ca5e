package address

import (
	"fmt"
	"slices"
	"strings"
)

// Diagnose returns the likely cause if gRPC's message about a failed connection
// points to TLS, and otherwise "". gRPC keeps nothing of the cause but its text.
func Diagnose(addr, message string) string {
	says := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(message, word) })
	}
	const ownCertificate = "set STEPKEEP_CLIENT_CERT and STEPKEEP_CLIENT_KEY to one from an authority in its --tls-client-ca"
	_, x509, _ := strings.Cut(message, "x509: ")
	hungUp := says("server preface: EOF", "connection reset", "broken pipe")
	switch {
	case x509 != "":
		cause := strings.ReplaceAll(strings.TrimSuffix(x509, `"`), `\"`, `"`)
		return fmt.Sprintf("the certificate of %s is not trusted (%s); "+
			"set STEPKEEP_TLS_CA to its authority's file, and dial a name that it has", addr, cause)
	case says("does not look like a TLS handshake"):
		return addr + " does not serve TLS; leave out tls://, STEPKEEP_TLS_CA and STEPKEEP_CLIENT_CERT, or start it with --tls-cert"
	case says("remote error: tls:"), hungUp && strings.HasPrefix(addr, TLS):
		return addr + " hung up, and probably wants a valid client certificate; " + ownCertificate
	case hungUp && strings.HasPrefix(addr, "unix:"):
		return addr + " hung up, and probably serves TLS; set STEPKEEP_TLS_CA"
	case hungUp:
		return fmt.Sprintf("%s hung up, and probably serves TLS; use the address %s, and a client certificate if it needs one",
			addr, TLS+addr)
	}
	return ""
}

// Cause returns the last part of gRPC's message about a connection, such as "connection refused".
func Cause(message string) string {
	return strings.Trim(message[strings.LastIndex(message, ":")+1:], ` "`)
}
