package libraries

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/auth"
	"github.com/openai/openai-go/v3/option"

	"github.com/stepkeep/stepkeep/client/llm"
	"github.com/stepkeep/stepkeep/client/llm/internal/modeltest"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

// A toStandIn sends every request to the stand-in at its URL, since OpenAI's token endpoint is fixed.
type toStandIn string

func (url toStandIn) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Scheme, req.URL.Host, _ = strings.Cut(string(url), "://")
	return http.DefaultTransport.RoundTrip(req)
}

type subjectToken string

func (subjectToken) TokenType() auth.SubjectTokenType { return auth.SubjectTokenTypeJWT }

func (s subjectToken) GetToken(context.Context, auth.HTTPDoer) (string, error) { return string(s), nil }

func TestWorkloadIdentityIsNoStep(t *testing.T) {
	token := modeltest.Reply{
		Status: 200, Headers: replies["chat"].Headers,
		Events: []string{`{"access_token":"SECRET","token_type":"Bearer","expires_in":3600}`},
	}
	for call, ask := range map[string]func(context.Context, *http.Client, string) error{
		"chat": func(ctx context.Context, durable *http.Client, subject string) error {
			identity := auth.WorkloadIdentity{IdentityProviderID: "p", ServiceAccountID: "s", Provider: subjectToken(subject)}
			model := openai.NewClient(option.WithHTTPClient(durable), option.WithWorkloadIdentity(identity))
			_, err := model.Chat.Completions.New(ctx, chat("first"))
			return err
		},
		"messages": func(ctx context.Context, durable *http.Client, subject string) error {
			identity := anthropicoption.WithFederationTokenProvider(func(context.Context) (string, error) { return subject, nil },
				anthropicoption.FederationOptions{FederationRuleID: "r", OrganizationID: "o"})
			model := anthropic.NewClient(anthropicoption.WithHTTPClient(durable), identity)
			_, err := model.Messages.New(ctx, message("first"))
			return err
		},
	} {
		t.Run(call, func(t *testing.T) {
			s := sidecartest.Start(t)
			w := modeltest.Workflow{T: t, Client: s.Client(), Operator: s.Operator()}
			durable := &http.Client{Transport: &llm.Transport{Base: toStandIn(modeltest.Serve(t, token, replies[call], token))}}
			for _, subject := range []string{"first", "rotated"} {
				w.Visit(func(ctx context.Context, _ func()) {
					if err := ask(ctx, durable, subject); err != nil {
						t.Error(err)
					}
				})
			}
			w.Want(10, "llm")
		})
	}
}
