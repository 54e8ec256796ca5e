package client_test

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

type vectors struct {
	StepIDs []struct {
		Name  string
		Calls []vectorCall
	} `json:"step_ids"`
	InputHashes []struct{ Name, JSON, Canonical, SHA256 string } `json:"input_hashes"`
	BoundHashes []struct{ Name, Input, Action, SHA256 string }   `json:"bound_hashes"`
	Statuses    struct{ Resent, Final []codes.Code }
}

type vectorCall struct {
	Step, Scope, Map, Race, Child, ID string
	InputSHA256                       string `json:"input_sha256"`
	AwaitID                           string `json:"await_id"`
	Branches                          [][]vectorCall
	Inside                            []vectorCall
	Items, Turns                      [][]vectorCall

	Checkpoint, Loop, Rewind      string
	Audit, Checkpoints            bool
	Memory, Namespace, Key, Value string
	To                            int64
	Records                       []vectorRecord
}

type vectorRecord struct {
	ID, Kind, Parent string
	InputSHA256      string `json:"input_sha256"`
}

func readVectors(t *testing.T) (v vectors) {
	document, err := os.ReadFile("../proto/vectors.json")
	must(t, err)
	must(t, json.Unmarshal(document, &v))
	if len(v.StepIDs) == 0 || len(v.InputHashes) == 0 || len(v.BoundHashes) == 0 || len(v.Statuses.Resent) == 0 {
		t.Fatal("the file has no vectors")
	}
	return v
}

func (f *fixture) wantHash(stepID, want string) {
	equal(f.t, "the hash of step "+stepID, hex.EncodeToString(f.step(stepID).GetStep().GetInputHash()), want)
}

func (f *fixture) playRace(ctx context.Context, c vectorCall) {
	var played sync.WaitGroup // no branch may end, and stop the others, before all have played
	played.Add(len(c.Branches))
	var branches []branch
	for _, calls := range c.Branches {
		branches = append(branches, func(ctx context.Context) (string, error) {
			f.play(ctx, calls)
			played.Done()
			played.Wait()
			return "", nil
		})
	}
	_, _, err := client.Race(ctx, c.Race, branches...)
	ok(f.t, err)
	f.wantHash(c.ID, c.InputSHA256)
}

func (f *fixture) playMemory(ctx context.Context, c vectorCall) error {
	switch m := f.Client().Memory(c.Namespace); c.Memory {
	case "put":
		return errOf(m.Put(ctx, c.Key, json.RawMessage(c.Value)))
	case "delete":
		return errOf(m.Delete(ctx, c.Key))
	case "revert":
		return errOf(m.Revert(ctx, c.Key, c.To))
	case "get":
		return errOf(m.Get(ctx, c.Key, new(any)))
	case "list":
		return errOf(m.List(ctx, c.Key))
	default:
		return errOf(m.History(ctx, c.Key))
	}
}

func (f *fixture) wantRecords(records []vectorRecord) {
	claims := map[string]vectorRecord{}
	for _, e := range f.events() {
		change := e.GetChange()
		for _, c := range []*pb.Claim{change.GetStepBegan().GetClaim(), change.GetStepFinished().GetClaim(), change.GetCheckpointSaved().GetClaim()} {
			if _, seen := claims[c.GetStepId()]; !seen {
				claims[c.GetStepId()] = vectorRecord{c.GetStepId(), c.GetKind().String(), c.GetParentStepId(), hex.EncodeToString(c.GetInputHash())}
			}
		}
	}
	for _, want := range records {
		equal(f.t, "the record", claims[want.ID], want)
	}
}

func (f *fixture) play(ctx context.Context, calls []vectorCall) {
	t := f.t
	for _, c := range calls {
		var opts []client.CheckpointOption
		if c.Audit {
			opts = append(opts, finding[int](new(counter), pass))
		}
		switch {
		case c.Checkpoint != "":
			ok(t, errOf(client.Checkpoint(ctx, c.Checkpoint, 0, opts...)))
		case c.Loop != "":
			ok(t, errOf(client.Loop(ctx, c.Loop, 0, func(ctx context.Context, n int) (int, bool, error) {
				f.play(ctx, c.Turns[n])
				return n + 1, n+1 == len(c.Turns), nil
			}, opts...)))
		case c.Rewind != "":
			wantIs(t, client.Rewind(ctx, c.Rewind, ""), client.ErrNotFound)
		case c.Checkpoints:
			ok(t, errOf(client.Checkpoints(ctx)))
		case c.Memory != "":
			ok(t, f.playMemory(ctx, c))
		case c.Scope != "":
			f.play(client.Scope(ctx, c.Scope), c.Inside)
		case c.Race != "":
			f.playRace(ctx, c)
		case c.Child != "":
			child, err := client.StartChild[any](ctx, c.Child, "child", nil)
			ok(t, errors.Join(err, errOf(child.Await(ctx))))
			f.wantHash(c.ID, c.InputSHA256)
			equal(t, "the child of step "+c.AwaitID, f.step(c.AwaitID).GetStep().GetChildWorkflowId(), child.ID)
		case c.Map != "":
			_, err := client.Map(ctx, c.Map, c.Items, 1, func(ctx context.Context, calls []vectorCall) (any, error) {
				f.play(ctx, calls)
				return nil, nil
			})
			ok(t, err)
		default:
			got, err := client.Run(ctx, c.Step, func(ctx context.Context) (string, error) {
				f.play(ctx, c.Inside)
				return stepID(ctx)
			})
			ok(t, err)
			equal(t, "the step's ID", got, c.ID)
		}
		f.wantRecords(c.Records)
	}
}

func TestStepIDsMatchTheVectors(t *testing.T) {
	for _, v := range readVectors(t).StepIDs {
		t.Run(v.Name, func(t *testing.T) {
			f := start(t)
			serveChild(f, func(context.Context, any) (any, error) { return nil, nil })
			f.partly(func(ctx context.Context) { f.play(ctx, v.Calls) })
		})
	}
}

func TestInputHashesMatchTheVectors(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) {
		for _, v := range readVectors(t).InputHashes {
			ofCanonical := sha256.Sum256([]byte(v.Canonical))
			equal(t, v.Name+": the hash of the canonical form", hex.EncodeToString(ofCanonical[:]), v.SHA256)
			step, err := client.Run(ctx, "step", stepID, client.Input(json.RawMessage(v.JSON)))
			must(t, err)
			f.wantHash(step, v.SHA256)
		}
	})
}

func TestTheHashesOfApprovedStepsMatchTheVectors(t *testing.T) {
	for _, v := range readVectors(t).BoundHashes {
		t.Run(v.Name, func(t *testing.T) {
			f := start(t)
			opts := []client.StepOption{client.RequireApproval(json.RawMessage(v.Action))}
			if v.Input != "" {
				opts = append(opts, client.Input(json.RawMessage(v.Input)))
			}
			workflow := func(ctx context.Context) error { return client.Do(ctx, "pay", nothing, opts...) }
			wait := background(func() error {
				f.Approve(id)
				return nil
			})
			f.partly(func(ctx context.Context) { ok(t, workflow(ctx)) })
			must(t, wait())
			f.wantHash("pay", v.SHA256)

			// A replay needs no BeginStep only if the SDK works out the hash that the sidecar did.
			c := f.dial(wire{call: func(c *pb.Call) bool {
				equal(t, "whether the replay asks about the step", c.GetBeginStep() != nil, false)
				return false
			}}.option())
			must(t, execute(t.Context(), c, workflow))
		})
	}
}

func TestTheStatusesThatAreResentMatchTheVectors(t *testing.T) {
	f, statuses := start(t), readVectors(t).Statuses
	for _, code := range slices.Concat(statuses.Resent, statuses.Final) {
		var struck atomic.Bool
		failFirst := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			if method == pb.AgentService_WriteBlob_FullMethodName && !struck.Swap(true) {
				return nil, status.Error(code, "from a proxy")
			}
			return open(ctx, desc, conn, method, opts...)
		}
		c := f.dial(client.GRPCOptions(grpc.WithStreamInterceptor(failFirst)))
		err := c.Start(t.Context(), "job", code.String(), make([]byte, 1<<20))
		equal(t, "whether a call is resent after "+code.String(), err == nil, slices.Contains(statuses.Resent, code))
	}
}
