package llm_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/client/llm/internal/modeltest"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

func TestNoTokenIsRecorded(t *testing.T) {
	s := sidecartest.Start(t)
	token := modeltest.Reply{Status: 200, Headers: chat.Headers, Events: []string{`{"access_token":"SECRET"}`}}
	for _, v := range vectors.Exchanges {
		t.Run(v.Name, func(t *testing.T) {
			w, url := on(t, s), modeltest.Serve(t, token)
			w.Visit(func(ctx context.Context, _ func()) {
				req := request(ctx, v.Method, url+v.URL, v.Body)
				for name, value := range v.Headers {
					req.Header.Set(name, value)
				}
				want(t, "the body", do(durable, req).body, token.Events[0])
			})
			if !v.Step {
				w.Want(0)
				return
			}
			want(t, "whether the token is recorded", strings.Contains(w.Step("llm").GetResult().GetJson(), "SECRET"), false)
		})
	}
}

func TestKeyInAPathIsHiddenAndItsRedirectReplays(t *testing.T) {
	for key, written := range map[string]string{"SECRET-in-a-path": "SECRET-in-a-path", "SECRET/in+a-path": "SECRET%2Fin%2Ba-path"} {
		t.Run(key, func(t *testing.T) {
			w, url := workflow(t), modeltest.Serve(t, http.RedirectHandler("/"+written+"/b", http.StatusTemporaryRedirect), chat)
			for range 2 {
				w.Visit(func(ctx context.Context, _ func()) {
					got := do(durable, request(ctx, "POST", url+"/"+written+"/a", "{}", "X-Api-Key", key))
					want(t, "the body", got.body, chat.Events[0])
					_ = client.Do(ctx, "fail", func(context.Context) error { return fmt.Errorf("POST /%s/a", written) })
				})
			}
			want(t, "the error", w.Step("fail").GetError().GetMessage(), "POST /[hidden]/a")
			want(t, "whether the key is recorded", strings.Contains(w.Step("llm").GetResult().GetJson(), "SECRET"), false)
		})
	}
}
