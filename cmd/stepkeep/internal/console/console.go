// Package console is "stepkeep console". It serves a web page, and passes that page's
// calls to a sidecar. It is a plain gRPC client, and keeps no state.
//
// The page acts with the user's own token, so no other site may reach it:
//
//  1. The Host must name loopback, which a site that rebinds its DNS name cannot send.
//  2. A call must come from the page's own Origin, with the launch token in a header.
//     There is no cookie, since a browser sends those to every port of a host.
//  3. Only the calls in the table of calls.go exist.
//  4. The page cannot be framed, and runs no script but its own files.
package console

import (
	"context"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

//go:embed web
var embedded embed.FS

// Config is what a console needs.
type Config struct {
	Operator pb.OperatorServiceClient
	// ReadBlob returns all of a large value.
	ReadBlob func(ctx context.Context, workflowID string, ref *pb.BlobRef) ([]byte, error)
	// Explain turns the error of a call to the sidecar into a message for the user.
	Explain func(error) error
	// LaunchToken is the secret that the page must send with every call.
	LaunchToken string
	// User is recorded as deciding approvals, if the sidecar has no token to take a name from.
	User string
}

var headers = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
}

// New returns the console's handler.
func New(config Config) http.Handler {
	web, _ := fs.Sub(embedded, "web") // It fails only for a malformed name.
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(web))
	for name, c := range config.calls() {
		mux.Handle("POST /api/"+name, config.authorize(c))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		if !IsLoopback(r.Host) {
			refuse(w, http.StatusForbidden, "the console answers only to localhost or a loopback address")
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// IsLoopback says whether a host, which may have a port, can only be this machine.
func IsLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

func (c Config) authorize(next call) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		got := []byte(r.Header.Get("Authorization"))
		want := []byte("Bearer " + c.LaunchToken)
		switch {
		case r.Header.Get("Origin") != "http://"+r.Host:
			refuse(w, http.StatusForbidden, "only the console's own page may call it")
		case subtle.ConstantTimeCompare(got, want) != 1:
			refuse(w, http.StatusUnauthorized, "this page lacks the launch token; open the link that stepkeep console printed")
		default:
			c.serve(w, r, next)
		}
	}
}

func refuse(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"message": message}) // The page may have been closed.
}
