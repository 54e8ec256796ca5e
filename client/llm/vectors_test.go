package llm_test

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stepkeep/stepkeep/client/llm/internal/modeltest"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

func TestRequestsHaveTheInputHashesOfEverySDK(t *testing.T) {
	s := sidecartest.Start(t)
	for _, v := range vectors.Requests {
		t.Run(v.Name, func(t *testing.T) {
			w, url := on(t, s), modeltest.Serve(t, chat)
			w.Visit(func(ctx context.Context, _ func()) {
				want(t, "the error", do(durable, request(ctx, v.Method, url+v.URL, v.Body, "Content-Type", v.ContentType)).err, nil)
			})
			want(t, "the hash of "+v.Input, hex.EncodeToString(w.Step("llm").GetStep().GetInputHash()), v.SHA256)
		})
	}
}

func TestRepliesAreRecordedAsInEverySDKAndReplayAlike(t *testing.T) {
	s := sidecartest.Start(t)
	for name, v := range vectors.Replies {
		t.Run(name, func(t *testing.T) {
			w, url, seen := on(t, s), modeltest.Serve(t, v), join(v.Events[:v.Seen])
			for range 2 {
				w.Visit(func(ctx context.Context, _ func()) {
					got := post(ctx, url)
					want(t, "the status", got.status, v.Status)
					want(t, "the type", got.header.Get("Content-Type"), v.Headers["content-type"])
					want(t, "the body", got.body, seen)
					want(t, "whether an error follows", got.err != nil, v.Code == "llm_connection")
				})
			}

			record := map[string]any{"status": v.Status, "headers": v.Headers}
			if v.Base64 {
				record["body_base64"] = []byte(seen)
			} else if seen != "" {
				record["body"] = seen
			}
			wanted, _ := json.Marshal(record)
			step := w.Step("llm")
			var got, expected any
			want(t, "decoding", json.Unmarshal([]byte(step.GetResult().GetJson()+step.GetError().GetDetailsJson()), &got), nil)
			want(t, "decoding", json.Unmarshal(wanted, &expected), nil)
			want(t, "the record", cmp.Diff(expected, got), "")
			if v.Code == "" {
				w.Want(v.Tokens, "llm")
			} else {
				w.Want(v.Tokens, "llm "+v.Code)
			}
		})
	}
}
