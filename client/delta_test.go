package client_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// words returns text that is like no other seed's.
func words(seed uint64, size int) string {
	random := rand.New(rand.NewPCG(seed, 0))
	var text strings.Builder
	for text.Len() < size {
		fmt.Fprintf(&text, "%x ", random.Uint32())
	}
	return text.String()[:size]
}

// A valueLog notes how a client has sent each result and state: "d" for a delta of under 3 KB,
// "D" for a longer one, and "w" for a whole value.
type valueLog struct {
	mu    sync.Mutex
	forms string
	// tamper, if set, changes each delta on its way.
	tamper func(*pb.Value)
}

func (l *valueLog) option() client.DialOption {
	return wire{call: func(call *pb.Call) bool {
		for _, v := range []*pb.Value{call.GetFinishStep().GetResult(), call.GetSaveCheckpoint().GetState(), call.GetCloseWorkflow().GetResult()} {
			l.note(v)
		}
		return false
	}}.option()
}

func (l *valueLog) note(v *pb.Value) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case v == nil:
	case v.GetDelta() == nil:
		l.forms += "w"
	case proto.Size(v) < 3000:
		l.forms += "d"
	default:
		l.forms += "D"
	}
	if v.GetDelta() != nil && l.tamper != nil {
		l.tamper(v)
	}
}

func (l *valueLog) want(t *testing.T, forms string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	equal(t, "how the values were sent", l.forms, forms)
}

// returning runs one step for each text, and checks that the step returns it.
func returning(ctx context.Context, t *testing.T, texts ...string) {
	t.Helper()
	for i, text := range texts {
		got, err := client.Run(ctx, "turn", giving(&counter{}, text))
		if err != nil || got != text {
			t.Errorf("step %d returned other text, or %v", i, err)
		}
	}
}

func TestOnlyTheNewBytesOfResultsAreSent(t *testing.T) {
	a, b, long := words(1, 40_000), words(2, 40_000), words(3, 4<<20)
	for name, c := range map[string]struct {
		results []string
		forms   string
	}{
		"one series":            {[]string{a[:20_000], a[:22_000], a[:24_000], a[:34_000]}, "wddD"},
		"two series":            {[]string{a[:20_000], b[:20_000], a[:22_000], "small", b[:22_000], a[:24_000]}, "wwdwdd"},
		"one holds the other":   {[]string{a, a + b[:20_000], a + "more", a + "more" + b[:21_000]}, "wDdd"},
		"unrelated":             {[]string{a, b}, "ww"},
		"small":                 {[]string{a[:8000], a[:9000]}, "ww"},
		"over a message's size": {[]string{long, long + "more"}, "wd"},
	} {
		t.Run(name, func(t *testing.T) {
			f, sent := start(t), &valueLog{}
			must(t, execute(t.Context(), f.dial(sent.option()), func(ctx context.Context) error {
				returning(ctx, t, c.results...)
				return nil
			}))
			sent.want(t, c.forms+"w")
			last := f.step(f.stepIDs()[len(c.results)-1]).GetResult()
			size := max(len(last.GetJson()), int(last.GetBlob().GetSize()))
			equal(t, "the size of the last result", size, len(c.results[len(c.results)-1])+len(`""`))
		})
	}
}

func TestAReplayedResultIsTheBaseOfTheNextAndOfTheWorkflowsResult(t *testing.T) {
	f, sent, text := start(t), &valueLog{}, words(1, 30_000)
	f.partly(func(ctx context.Context) { returning(ctx, t, text[:20_000], text[:22_000]) })
	f.Restart()
	for range 2 {
		got, err := client.Execute(t.Context(), f.dial(sent.option()), id, func(ctx context.Context) (string, error) {
			returning(ctx, t, text[:20_000], text[:22_000], text[:24_000])
			return text[:25_000], nil
		})
		must(t, err)
		equal(t, "the result is right", got == text[:25_000], true)
	}
	sent.want(t, "dd")
}

func TestALoopSendsOnlyTheChangesOfItsStateEvenAfterAResume(t *testing.T) {
	type state struct {
		Turn     int
		Messages []string
		Tail     string
	}
	f, sent := start(t), &valueLog{}
	loop := func(ctx context.Context, stopAt int) (state, error) {
		return client.Loop(ctx, "chat", state{Messages: []string{words(0, 20_000)}}, func(_ context.Context, s state) (state, bool, error) {
			if s.Turn == stopAt {
				return s, false, errBoom
			}
			s.Turn++
			s.Messages = append(s.Messages, words(uint64(s.Turn), 1000))
			s.Tail = fmt.Sprint("after turn ", s.Turn)
			return s, s.Turn == 5, nil
		})
	}
	f.partly(func(ctx context.Context) { wantIs(t, errOf(loop(ctx, 2)), errBoom) })
	got, err := client.Execute(t.Context(), f.dial(sent.option()), id, func(ctx context.Context) (state, error) { return loop(ctx, -1) })
	must(t, err)
	sent.want(t, "dddd")
	loaded, err := client.LoadCheckpoint[state](t.Context(), f.Client(), id)
	must(t, err)
	equal(t, "the messages", len(got.Messages), 6)
	equal(t, "the saved state", loaded.State, got)
}

func TestAnAgentWithNoStepsSendsDeltasOfABufferThatItReuses(t *testing.T) {
	f, sent := start(t), &valueLog{}
	c := f.dial(sent.option())
	buffer := []byte(words(1, 20_000))
	for i := range 3 {
		buffer[i*5000] = '!'
		must(t, errOf(c.SaveCheckpoint(t.Context(), id, buffer, client.Save{})))
	}
	sent.want(t, "wdd")

	f.cancel("")
	_, err := f.Operator().DeleteWorkflow(t.Context(), &pb.DeleteWorkflowRequest{WorkflowId: id})
	must(t, err)
	must(t, errOf(c.SaveCheckpoint(t.Context(), id, buffer, client.Save{})))
	sent.want(t, "wdd"+"dw")
	loaded, err := client.LoadCheckpoint[[]byte](t.Context(), f.Client(), id)
	must(t, err)
	equal(t, "the state", string(loaded.State), string(buffer))
}

func TestARefusedDeltaIsSentWholeAndDeltasPauseForAWhile(t *testing.T) {
	for name, tamper := range map[string]func(*pb.Value){
		"a sidecar that ignores deltas": func(v *pb.Value) { v.Delta = nil },
		"a missing base":                func(v *pb.Value) { v.Delta.Base = &pb.BlobRef{Sha256: make([]byte, 32), Size: 1 << 20} },
		"another digest":                func(v *pb.Value) { v.Delta.Parts[0].Data[0]++ },
	} {
		t.Run(name, func(t *testing.T) {
			f, sent, text := start(t), &valueLog{tamper: tamper}, words(1, 30_000)
			var runs counter
			must(t, execute(t.Context(), f.dial(sent.option()), func(ctx context.Context) error {
				for turn := range 35 {
					body := giving(&runs, text[:20_000+turn*100])
					if _, err := client.Run(ctx, "turn", body, client.AtMostOnce(), client.Input(turn)); err != nil {
						return err
					}
				}
				return nil
			}))
			runs.want(t, 35)
			sent.want(t, "w"+"dw"+strings.Repeat("w", 32)+"dw"+"w")
		})
	}
}

func TestADeltaWhoseReplyIsLostIsSentAgain(t *testing.T) {
	f, text := start(t), words(1, 30_000)
	var finishes counter
	c := f.dial(wire{reply: func(r *pb.Reply) bool { return r.GetFinishStep() != nil && finishes.Add(1) == 2 }}.option())
	must(t, execute(t.Context(), c, func(ctx context.Context) error {
		returning(ctx, t, text[:20_000], text)
		return nil
	}))
	finishes.want(t, 3)
}

func TestAStringIsDecodedAsPackageJSONWould(t *testing.T) {
	f := start(t)
	characters := rapid.RuneFrom([]rune("ab\"\\/\b\f\n\r\t\x01é世\u2028u"))
	must(t, f.execute(func(ctx context.Context) error {
		rapid.Check(t, func(rt *rapid.T) {
			text := rapid.StringOf(characters).Draw(rt, "text")
			if got, err := client.Run(ctx, "step", giving(&counter{}, text)); err != nil || got != text {
				rt.Fatalf("%q came back as %q, %v", text, got, err)
			}
		})
		return nil
	}))

	for i, document := range []string{`"a\/b"`, ` "spaced" `, `"\ud83d\ude00"`} {
		var want string
		must(t, json.Unmarshal([]byte(document), &want))
		other := fmt.Sprint("other-", i)
		save := &pb.SaveCheckpointRequest{WorkflowId: other, State: &pb.Value{Kind: &pb.Value_Json{Json: document}}}
		must(t, errOf(pb.NewAgentServiceClient(f.Client().Conn()).SaveCheckpoint(t.Context(), save)))
		loaded, err := client.LoadCheckpoint[string](t.Context(), f.Client(), other)
		must(t, err)
		equal(t, document, loaded.State, want)
	}
}
