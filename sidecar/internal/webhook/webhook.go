// Package webhook sends notifications over HTTP, as Standard Webhooks describes.
// It makes single tries. The engine keeps the outbox, and the rules decide when to try again.
package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

const timeout = 15 * time.Second

// A Sender posts to one URL.
type Sender struct {
	url    string
	signer signer
	client *http.Client
}

// New checks an operator's settings. Its errors quote neither the URL nor the secrets, since both are private.
func New(address, secrets string) (*Sender, error) {
	address = strings.TrimSpace(address)
	u, err := url.Parse(address)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, errors.New("the webhook's URL must start with http:// or https:// and name a host")
	}
	signer, err := newSigner(secrets)
	if err != nil {
		return nil, err
	}
	client := &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute},
		Timeout:   timeout,
		// Only the operator says where notifications go.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &Sender{url: address, signer: signer, client: client}, nil
}

// Close drops idle connections.
func (s *Sender) Close() { s.client.CloseIdleConnections() }

// Send makes one try. If the endpoint answers with a failure, the error is a [workflow.Rejection].
// Every error goes into the workflow's history, so none quotes the URL.
func (s *Sender) Send(ctx context.Context, n *workflow.Notification) error {
	req, err := s.newRequest(ctx, n)
	if err != nil {
		return err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return withoutURL(err)
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 4<<10) // A connection is used again only if its body was read.
	if resp.StatusCode/100 == 2 {
		return nil
	}
	return &workflow.Rejection{
		Message:    fmt.Sprintf("it answered with status %d", resp.StatusCode),
		RetryAfter: retryAfter(resp.Header, time.Now()),
		Gone:       resp.StatusCode == http.StatusGone,
	}
}

func (s *Sender) newRequest(ctx context.Context, n *workflow.Notification) (*http.Request, error) {
	body, err := json.Marshal(newMessage(n))
	if err != nil {
		return nil, err
	}
	now := time.Now() // This is not the store's clock, because the receiver compares it with real time.
	signatures, err := s.signer.sign(n.ID, now, body)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return nil, withoutURL(err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(standardwebhooks.HeaderWebhookID, n.ID)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	req.Header.Set(standardwebhooks.HeaderWebhookSignature, signatures)
	return req, nil
}

// retryAfter returns the wait that a Retry-After header asks for, in seconds or as a date. It returns 0 for
// a header that is absent or malformed. A date is measured against the response's own Date if there is one,
// since the receiver's clock may differ from this machine's.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	seconds, err := strconv.ParseUint(value, 10, 32)
	if err == nil {
		return time.Duration(seconds) * time.Second
	}
	if errors.Is(err, strconv.ErrRange) {
		return math.MaxInt64
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	answered, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		answered = now
	}
	return max(0, until.Sub(answered))
}

// withoutURL describes the cause of a failure in new words. The errors of net/http quote the
// URL, its host and parts of the response, any of which may hold a token.
func withoutURL(err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		if dns.IsNotFound {
			return errors.New("its host's name is unknown")
		}
		return errors.New("its host's name could not be looked up")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("its certificate is untrusted, expired or for another host")
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return fmt.Errorf("it did not answer within %v", timeout)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return http.ErrSchemeMismatch
	}
	return errors.New("it gave no valid HTTP answer")
}
