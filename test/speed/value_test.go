//go:build unix

package speed

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
)

const turns, turnSize = 200, 2 << 10

// prose returns text that compresses about as well as English does.
func prose(size int) string {
	random := mathrand.New(mathrand.NewPCG(1, 2))
	wordRank := mathrand.NewZipf(random, 1.1, 1, 20_000)
	var text strings.Builder
	for text.Len() < size {
		fmt.Fprintf(&text, "%x ", wordRank.Uint64()*7919)
	}
	return text.String()[:size]
}

// BenchmarkTranscript has each step return all the text so far.
func BenchmarkTranscript(b *testing.B) {
	text := prose(turns * turnSize)
	body := inSequence(turns, func(ctx context.Context, i int) (string, error) {
		return client.Run(ctx, "turn", func(context.Context) (string, error) { return text[:(i+1)*turnSize], nil })
	})
	r := newRig(b, 0)
	r.measure(turns, "turn", func() error { return r.execute(body) })
}

type message struct {
	Role, Content string
}

// A conversation changes in three places at each turn.
type conversation struct {
	Turn     int
	Messages []message
	Summary  string
}

func BenchmarkLoopState(b *testing.B) {
	text := prose(turns * turnSize)
	turn := func(_ context.Context, c conversation) (conversation, bool, error) {
		said := text[c.Turn*turnSize:][:turnSize]
		c.Turn++
		c.Messages = append(c.Messages, message{Role: "user", Content: said})
		c.Summary = said[:100]
		return c, c.Turn == turns, nil
	}
	body := func(ctx context.Context) error {
		_, err := client.Loop(ctx, "chat", conversation{}, turn)
		return err
	}
	r := newRig(b, 0)
	r.measure(turns, "turn", func() error { return r.execute(body) })
}

// BenchmarkUnrelatedValues has each step return text that no delta can shorten.
func BenchmarkUnrelatedValues(b *testing.B) {
	const steps, size = 50, 100 << 10
	text := prose(steps * size)
	body := inSequence(steps, func(ctx context.Context, i int) (string, error) {
		return client.Run(ctx, "page", func(context.Context) (string, error) { return text[i*size:][:size], nil })
	})
	r := newRig(b, 0)
	r.measure(steps, "step", func() error { return r.execute(body) })
}

// BenchmarkLargeValues has several workflows record a value that does not compress, and then read it back.
func BenchmarkLargeValues(b *testing.B) {
	const workflows, megabytes = 8, 32
	value := make([]byte, megabytes<<20)
	_, _ = rand.Read(value) // It cannot fail.
	r := newRig(b, 0)
	writeAndRead := func() error {
		id := fmt.Sprint(r.ids.Add(1))
		for range 2 {
			got, err := client.Execute(b.Context(), r.client, id, func(context.Context) ([]byte, error) { return value, nil })
			if err != nil {
				return err
			}
			if !bytes.Equal(got, value) {
				return errors.New("the value came back changed")
			}
		}
		return nil
	}
	r.measure(workflows*megabytes, "MiB", func() error {
		var running errgroup.Group
		for range workflows {
			running.Go(writeAndRead)
		}
		return running.Wait()
	})
}
