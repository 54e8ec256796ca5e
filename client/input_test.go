package client_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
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
