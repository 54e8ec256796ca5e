package client_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar"
)

func TestAnEqualInputReplaysAndAnotherParksUntilTheOldCodeIsBack(t *testing.T) {
	f := start(t)
	var count counter
	pay := func(opts ...client.StepOption) func(context.Context) error {
		return func(ctx context.Context) error { return client.Do(ctx, "pay", count.then(nil), opts...) }
	}
	original := client.Input(map[string]any{"to": "ann", "cents": int64(1<<53 + 1)})
	f.partly(func(ctx context.Context) { ok(t, pay(original)(ctx)) })
	f.partly(func(ctx context.Context) {
		ok(t, pay(client.Input(json.RawMessage(`{ "to": "\u0061nn", "cents": 9007199254740993 }`)))(ctx))
	})

	wantIs(t, f.execute(pay(client.Input(map[string]any{"to": "ann", "cents": int64(1 << 53)}))), client.ErrMismatch, `in its input, "cents" differs`)
	wantIs(t, f.execute(pay()), client.ErrMismatch, "no input")
	err := f.execute(pay(original, client.AtMostOnce()))
	wantIs(t, err, client.ErrMismatch, "plain", "guarded")
	wantIs(t, err, client.ErrParked)
	f.wantParked(pb.ParkReason_PARK_REASON_MISMATCH)

	must(t, f.execute(pay(original)))
	count.want(t, 1)
}

func TestAStepsInputIsInNoMessageFileOrLog(t *testing.T) {
	t.Parallel()
	secret, result := rand.Text(), rand.Text()
	dir := t.TempDir()
	var log, sent logbook
	s := serve(t, sidecar.Config{DataDir: dir, Listen: "127.0.0.1:0", Logger: log.logger()})
	c := dial(t, s.Addr(), client.Logger(log.logger()), wire{call: func(c *pb.Call) bool {
		_, _ = sent.Write([]byte(c.String()))
		return false
	}}.option())
	must(t, execute(t.Context(), c, func(ctx context.Context) error {
		_, err := client.Run(ctx, "pay", giving(new(counter), result), client.Input(secret), client.AtMostOnce())
		return err
	}))

	// The write-ahead log is not compressed, and holds everything until Close.
	var stored []byte
	files, err := filepath.Glob(filepath.Join(dir, "*.log"))
	must(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		must(t, err)
		stored = append(stored, content...)
	}
	for where, content := range map[string][]byte{"the store": stored, "the calls": []byte(sent.String()), "the log": []byte(log.String())} {
		equal(t, "whether the input is in "+where, bytes.Contains(content, []byte(secret)), false)
		equal(t, "whether the result is in "+where, bytes.Contains(content, []byte(result)), where != "the log")
	}
}

// wrapped passes a hidden field to encoding/json.
type wrapped struct{ text string }

func (w wrapped) MarshalJSON() ([]byte, error) { return json.Marshal(w.text) }

// spelled is its own text.
type spelled struct{ text string }

func (s spelled) MarshalText() ([]byte, error) { return []byte(s.text), nil }

func TestInputsThatJSONCannotTellApartEachGetTheirOwnResult(t *testing.T) {
	texts := []string{"\uFFFD", "\xff", "\xfe"}
	halves := map[string]string{"\uFFFD": `"\ufffd"`, "\xff": `"\ud800"`, "\xfe": `"\ud801"`}
	shapes := map[string]func(string) any{
		"string":    func(s string) any { return s },
		"field":     func(s string) any { return &struct{ Paths []any }{[]any{1, s}} },
		"key":       func(s string) any { return map[string]int{s: 1} },
		"shadowed":  func(s string) any { return map[string]int{"\xfd": int(s[0]), "\xff": 1} },
		"text key":  func(s string) any { return map[spelled]int{{s}: 1} },
		"text":      func(s string) any { return spelled{s} },
		"marshaler": func(s string) any { return []wrapped{{s}} },
		"raw":       func(s string) any { return json.RawMessage(`"` + s + `"`) },
		"surrogate": func(s string) any { return json.RawMessage(halves[s]) },
	}
	var count counter
	start(t).twice(func(ctx context.Context) {
		for name, shape := range shapes {
			for _, text := range texts {
				got, err := client.Run(ctx, name, giving(&count, []byte(text)), client.Input(shape(text)), client.AtMostOnce())
				ok(t, err)
				equal(t, "the result for a "+name, string(got), text)
			}
		}
		slices.Reverse(texts)
	})
	count.want(t, len(shapes)*len(texts))
}

func TestAWorkflowsInputIsBoundByBytesThatAreNotUTF8(t *testing.T) {
	f := start(t)
	must(t, f.execute(nothing, client.WorkflowInput("\xff")))
	must(t, f.execute(forbidden(t), client.WorkflowInput("\xff")))
	wantIs(t, f.execute(forbidden(t), client.WorkflowInput("\xfe")), client.ErrConflict)
	must(t, f.Client().Start(t.Context(), "job", "started", "\xff"))
	wantIs(t, f.Client().Start(t.Context(), "job", "started", "\xfe"), client.ErrConflict)
}

func TestAWorkflowThatHasTheHashesOfItsJSONAloneGoesOn(t *testing.T) {
	f := start(t)
	// Release 0.1.0 sent these calls for any byte that was not UTF-8.
	old := f.dial(wire{call: func(c *pb.Call) bool {
		if begin := c.GetBeginStep(); begin != nil {
			begin.MatchHash = nil
		}
		return false
	}}.option())
	var count counter
	pay := func(ctx context.Context, to string) error {
		return client.Do(ctx, "pay", count.then(nil), client.Input(to), client.AtMostOnce())
	}
	ctx, shutDown := context.WithCancel(t.Context())
	wantIs(t, execute(ctx, old, func(ctx context.Context) error {
		defer shutDown()
		return pay(ctx, "\uFFFD")
	}, client.WorkflowInput("\uFFFD")), context.Canceled)

	must(t, f.execute(func(ctx context.Context) error { return pay(ctx, "\xff") }, client.WorkflowInput("\xff")))
	count.want(t, 1)
}

func TestAResultThatWouldLoseAnEntryOfAMapIsUnencodable(t *testing.T) {
	start(t).twice(func(ctx context.Context) {
		_, err := client.Run(ctx, "sizes", giving(new(counter), map[string]int{"\xff": 1, "\xfe": 2}))
		failed, _ := errors.AsType[*client.StepError](err)
		equal(t, "whether it is unencodable", failed != nil && failed.Code == "unencodable", true)
	})
}
