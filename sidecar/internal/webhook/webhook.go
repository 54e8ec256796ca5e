// Package webhook sends notifications over HTTP, signed as Standard Webhooks
// describes. The outbox and the retries are the engine's and the rules'.
package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

const (
	timeout       = 15 * time.Second
	minSecretSize = 24
)

// A Sender posts to one URL.
type Sender struct {
	url    string
	signer *standardwebhooks.Webhook
	client *http.Client
}

// New checks an operator's settings. Its errors show neither, since both are secrets.
func New(address, secret string) (*Sender, error) {
	address = strings.TrimSpace(address)
	if u, err := url.Parse(address); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("the webhook's URL must start with http:// or https:// and name a host")
	}
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(secret), "whsec_"))
	if err != nil || len(key) < minSecretSize {
		return nil, fmt.Errorf("the webhook needs a secret of at least %d bytes in base64; make one with: echo whsec_$(openssl rand -base64 32)", minSecretSize)
	}
	signer, err := standardwebhooks.NewWebhookRaw(key)
	if err != nil {
		return nil, err
	}
	return &Sender{address, signer, &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute},
		Timeout:   timeout,
		// Only the operator says where notifications go.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Close drops idle connections.
func (s *Sender) Close() { s.client.CloseIdleConnections() }

type message struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      data      `json:"data"`
}

type data struct {
	WorkflowID   string            `json:"workflow_id"`
	Name         string            `json:"name,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	Sequence     uint64            `json:"sequence"`
	StepID       string            `json:"step_id,omitempty"`
	ApprovalID   string            `json:"approval_id,omitempty"`
	ApprovalKind string            `json:"approval_kind,omitempty"`
	ParkReason   string            `json:"park_reason,omitempty"`
	Message      string            `json:"message,omitempty"`
}

func describe(n *workflow.Notification) message {
	d := data{WorkflowID: n.Workflow.GetWorkflowId(), Name: n.Workflow.GetName(), Labels: n.Workflow.GetLabels(), Sequence: n.Event.Sequence}
	if w := n.Event.Change.GetStepWaiting(); w != nil {
		d.StepID, d.ApprovalID, d.ApprovalKind = w.GetClaim().GetStepId(), w.GetApproval().GetApprovalId(), w.GetApproval().GetKind().String()
	} else if late := n.Event.Change.GetLateOutcome(); late != nil {
		d.StepID, d.Message = late.GetStepId(), n.Advice
	} else if park := n.Event.Change.GetWorkflowParked(); park != nil {
		d.StepID, d.ParkReason = park.GetStepId(), park.GetReason().String()
		// These two have the agent's own words, which may quote a value.
		if reason := park.GetReason(); reason != pb.ParkReason_PARK_REASON_MISMATCH && reason != pb.ParkReason_PARK_REASON_ENVIRONMENT {
			d.Message = park.GetMessage()
		}
	}
	return message{n.Type, n.Event.Time.UTC(), d}
}

// Send makes one try. Its error goes into the history, so it never has the URL.
func (s *Sender) Send(ctx context.Context, n *workflow.Notification) error {
	body, err := json.Marshal(describe(n))
	if err != nil {
		return err
	}
	now := time.Now() // the receiver compares it with its own clock
	signature, err := s.signer.Sign(n.ID, now, body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(standardwebhooks.HeaderWebhookID, n.ID)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	req.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	resp, err := s.client.Do(req)
	if err != nil {
		return withoutURL(err)
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 4<<10) // so that the connection can be used again
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered with status %d", resp.StatusCode)
	}
	return nil
}

// withoutURL words the cause of a failure afresh. The errors of net/http quote the
// URL, its host and parts of the answer, any of which may hold a token.
func withoutURL(err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return errors.New("its host's name is unknown")
	} else if ok {
		return errors.New("its host's name could not be looked up")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("its certificate is untrusted, expired or for another host")
	}
	if n, ok := errors.AsType[net.Error](err); ok && n.Timeout() {
		return fmt.Errorf("it did not answer within %v", timeout)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return http.ErrSchemeMismatch
	}
	return errors.New("it gave no valid HTTP answer")
}
