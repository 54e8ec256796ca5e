package client_test

import (
	"context"
	"encoding/json"
	"math"
	"math/big"
	"net/netip"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

type hidden struct{ n int }

type order struct {
	Placed     time.Time
	Nil, Empty []string
	Pointer    *int
	Counts     map[string]int
	draft      string
}

// withTotal writes a field that it does not read.
type withTotal struct{ A, B int }

func (w withTotal) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]int{"A": w.A, "B": w.B, "Total": w.A + w.B})
}

// comesBack checks that a step whose body returns v gives want.
func comesBack[T any](ctx context.Context, t *testing.T, v, want T) {
	t.Helper()
	got, err := client.Run(ctx, "value", giving(new(counter), v))
	ok(t, err)
	equal(t, "the result", got, want)
}

func unchanged[T any](ctx context.Context, t *testing.T, v T) {
	t.Helper()
	comesBack(ctx, t, v, v)
}

func TestValuesComeThroughTheirRecordedForm(t *testing.T) {
	f := start(t)
	f.twice(func(ctx context.Context) {
		unchanged(ctx, t, []byte{0, 0xff, 0xe2, 0x82})
		unchanged(ctx, t, []byte("null"))
		unchanged(ctx, t, []byte{})
		unchanged(ctx, t, []byte(nil))
		unchanged(ctx, t, "")
		unchanged(ctx, t, "<a>&\u2028")
		unchanged(ctx, t, uint64(math.MaxUint64))
		unchanged(ctx, t, (*order)(nil))
		unchanged(ctx, t, any(nil))
		unchanged(ctx, t, struct{}{})
		unchanged(ctx, t, json.RawMessage(`{"b":1,"a":1.0}`))
		unchanged(ctx, t, netip.MustParseAddr("127.0.0.1"))
		unchanged(ctx, t, new(big.Int).Lsh(big.NewInt(1), 200))
		unchanged(ctx, t, withTotal{1, 2})
		comesBack(ctx, t, "a\x00b\xffc\xe2\x82", "a\x00b\uFFFDc\uFFFD\uFFFD")
		comesBack(ctx, t, json.RawMessage("\"\xff\""), json.RawMessage("\"\uFFFD\""))
		comesBack[any](ctx, t, map[string]any{"id": int64(1<<53 + 1), "rate": 0.1}, map[string]any{"id": json.Number("9007199254740993"), "rate": json.Number("0.1")})
	})
	equal(t, "the bytes on record", f.step("value").GetResult().GetData(), []byte{0, 0xff, 0xe2, 0x82})
	equal(t, "the JSON on record", f.step("value#11").GetResult().GetJson(), `{"b":1,"a":1.0}`)
	equal(t, "the number of listed steps", len(f.stepIDs()), 17)
}

func TestTheFirstRunSeesWhatAReplaySees(t *testing.T) {
	f := start(t)
	placed := time.Now().In(time.FixedZone("Kathmandu", 20700))
	var seen []order
	f.twice(func(ctx context.Context) {
		made, raw := order{Placed: placed, Empty: []string{}, Counts: map[string]int{"a": 1}, draft: "lost"}, []byte("raw")
		got, err := client.Run(ctx, "order", giving(new(counter), made))
		must(t, err)
		gotRaw, err := client.Run(ctx, "raw", giving(new(counter), raw))
		must(t, err)
		made.Counts["a"], raw[0] = 99, 'X'
		equal(t, "the bytes", string(gotRaw), "raw")
		seen, gotRaw[0] = append(seen, got), 'Y'
	})
	equal(t, "the replayed order", seen[1], seen[0])
	equal(t, "the order", seen[0], order{Placed: seen[0].Placed, Empty: []string{}, Counts: map[string]int{"a": 1}})
	equal(t, "the time", seen[0].Placed.Format(time.RFC3339Nano), placed.Format(time.RFC3339Nano))
}

func TestAResultThatCannotBeEncodedIsARecordedFailureAndIsNotRetried(t *testing.T) {
	f := start(t)
	var count counter
	f.twice(func(ctx context.Context) {
		_, err := client.Run(ctx, "nan", giving(&count, math.NaN()), quickly)
		wantSays(t, err, `step "nan"`, "NaN")
		_, err = client.Run(ctx, "channel", giving(&count, make(chan int)), quickly)
		wantSays(t, err, `step "channel"`, "chan int")
		equal(t, "the code", as[*client.StepError](t, err).Code, "unencodable")
	})
	count.want(t, 2)
}

func TestAGuardedResultThatCannotBeEncodedParksAndIsNoErrorToCatch(t *testing.T) {
	stillUnencodable := client.Reconcile(func(context.Context) (float64, bool, error) { return math.NaN(), true, nil })
	for name, guard := range map[string]client.StepOption{"alone": client.AtMostOnce(), "with Reconcile": stillUnencodable} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var count counter
			var got float64
			workflow := func(ctx context.Context) (err error) {
				got, err = client.Run(ctx, "pay", giving(&count, math.NaN()), guard, quickly)
				if err != nil {
					return client.Do(ctx, "pay another way", forbidden(t))
				}
				return nil
			}
			wantIs(t, f.execute(workflow), client.ErrUncertain, "it had its effect", "NaN")
			wantIs(t, f.execute(workflow), client.ErrUncertain)

			byHand := &pb.Value{Kind: &pb.Value_Json{Json: "12"}}
			f.resolve("pay", &pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Done{Done: byHand}})
			must(t, f.execute(workflow))
			equal(t, "the result", got, 12.0)
			count.want(t, 1)
		})
	}
}

func refusedType[T any](ctx context.Context, t *testing.T) {
	t.Helper()
	_, err := client.Run(ctx, "opaque", func(ctx context.Context) (v T, _ error) { return v, forbidden(t)(ctx) })
	wantIs(t, err, client.ErrInvalid, `"opaque"`, "unexported")
}

func TestATypeWithNothingExportedIsRefusedBeforeTheBody(t *testing.T) {
	f := start(t)
	type Inner struct{ n int }
	must(t, f.execute(func(ctx context.Context) error {
		refusedType[hidden](ctx, t)
		refusedType[*hidden](ctx, t)
		refusedType[map[string][]hidden](ctx, t)
		refusedType[struct{ hidden }](ctx, t)
		refusedType[struct{ Inner }](ctx, t)
		return nil
	}))
	_, err := client.Execute(t.Context(), f.Client(), "other", giving(new(counter), Inner{n: hidden{1}.n}))
	wantIs(t, err, client.ErrInvalid, "unexported")
}

// replayAs records one value and asks for it as another type.
func replayAs[Asked, Recorded any](t *testing.T, v Recorded) (*fixture, Asked, error) {
	f := start(t)
	f.partly(func(ctx context.Context) { unchanged(ctx, t, v) })
	got, err := client.Execute(t.Context(), f.Client(), id, func(ctx context.Context) (Asked, error) {
		return client.Run(ctx, "value", func(ctx context.Context) (v Asked, _ error) { return v, forbidden(t)(ctx) })
	})
	return f, got, err
}

func mismatched[Asked, Recorded any](v Recorded) func(*testing.T) {
	return func(t *testing.T) {
		f, _, err := replayAs[Asked](t, v)
		wantIs(t, err, client.ErrMismatch, `step "value"`)
		f.wantParked(pb.ParkReason_PARK_REASON_MISMATCH)
	}
}

func TestARecordThatDoesNotFitTheTypeIsAMismatchAndNeverAZeroValue(t *testing.T) {
	t.Run("string as int", mismatched[int]("seven"))
	t.Run("null as int", mismatched[int]((*int)(nil)))
	t.Run("null as string", mismatched[string]((*int)(nil)))
	t.Run("overflow", mismatched[int8](300))
	t.Run("another struct", mismatched[struct{ Name string }](struct{ Total int }{3}))
	t.Run("bytes as string", mismatched[string]([]byte(`"a"`)))
	t.Run("string as bytes", mismatched[[]byte]("YQ=="))
}

func TestAStructMayGainAField(t *testing.T) {
	type wider struct{ Total, Tax int }
	_, got, err := replayAs[wider](t, struct{ Total int }{3})
	must(t, err)
	equal(t, "the result", got, wider{Total: 3})
}
