package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/stepkeep/stepkeep/client"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// The script commands that play an agent, or look behind the command line.

func newMessage(ts *testscript.TestScript, name, text string) proto.Message {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName("stepkeep.v1." + name))
	ts.Check(err)
	m := kind.New().Interface()
	ts.Check(protojson.Unmarshal([]byte(text), m))
	return m
}

// callAgent calls a method of AgentService with the lease in $LEASE.
func callAgent(ts *testscript.TestScript, method string, request proto.Message) (proto.Message, error) {
	if lease := request.ProtoReflect().Descriptor().Fields().ByName("lease"); lease != nil {
		request.ProtoReflect().Set(lease, protoreflect.ValueOfString(ts.Getenv("LEASE")))
	}
	conn, err := grpc.NewClient(ts.Getenv("STEPKEEP_ADDR"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	ts.Check(err)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), poll.Patience)
	defer cancel()
	reply := newMessage(ts, method+"Response", "{}")
	return reply, conn.Invoke(ctx, "/stepkeep.v1.AgentService/"+method, request, reply)
}

func mustCallAgent(ts *testscript.TestScript, method string, request proto.Message) proto.Message {
	reply, err := callAgent(ts, method, request)
	ts.Check(err)
	return reply
}

// agent METHOD JSON [REFUSAL] makes one call, which must succeed unless a
// regular expression for its refusal is given.
func agent(ts *testscript.TestScript, args []string) {
	_, err := callAgent(ts, args[0], newMessage(ts, args[0]+"Request", args[1]))
	if len(args) == 2 {
		ts.Check(err)
	} else if err == nil || !regexp.MustCompile(args[2]).MatchString(err.Error()) {
		ts.Fatalf("got %v, want a refusal that matches %s", err, args[2])
	}
}

// open ID [JSON] opens a workflow and keeps its lease in $LEASE.
func open(ts *testscript.TestScript, args []string) {
	request := newMessage(ts, "OpenWorkflowRequest", `{"lease_ttl": "3600s"}`).(*stepkeepv1.OpenWorkflowRequest)
	if len(args) > 1 {
		proto.Merge(request, newMessage(ts, "OpenWorkflowRequest", args[1]))
	}
	request.WorkflowId = args[0]
	ts.Setenv("LEASE", mustCallAgent(ts, "OpenWorkflow", request).(*stepkeepv1.OpenWorkflowResponse).GetLease())
}

// record STEP JSON runs a plain step that has this result.
func record(ts *testscript.TestScript, args []string) { runStep(ts, args[0], args[1], false) }

// effect STEP JSON runs a guarded step that has this result.
func effect(ts *testscript.TestScript, args []string) { runStep(ts, args[0], args[1], true) }

func runStep(ts *testscript.TestScript, id, text string, guarded bool) {
	mustCallAgent(ts, "BeginStep", &stepkeepv1.BeginStepRequest{StepId: id, Guarded: guarded})
	result := &stepkeepv1.Value{Kind: &stepkeepv1.Value_Json{Json: text}}
	mustCallAgent(ts, "FinishStep", &stepkeepv1.FinishStepRequest{
		StepId:  id,
		Outcome: &stepkeepv1.FinishStepRequest_Result{Result: result},
	})
}

// doubt ID STEP leaves a workflow parked, with no owner, on an uncertain step.
func doubt(ts *testscript.TestScript, args []string) {
	open(ts, args[:1])
	mustCallAgent(ts, "BeginStep", &stepkeepv1.BeginStepRequest{StepId: args[1], Guarded: true})
	mustCallAgent(ts, "FinishStep", &stepkeepv1.FinishStepRequest{
		StepId:  args[1],
		Outcome: &stepkeepv1.FinishStepRequest_Uncertain{Uncertain: "the connection dropped"},
	})
	mustCallAgent(ts, "CloseWorkflow", &stepkeepv1.CloseWorkflowRequest{})
}

func withSDK(ts *testscript.TestScript, body func(context.Context, *client.Client) error) {
	c, err := client.Dial(ts.Getenv("STEPKEEP_ADDR"))
	ts.Check(err)
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), poll.Patience)
	defer cancel()
	ts.Check(body(ctx, c))
}

// populate PREFIX WORKFLOWS STEPS completes workflows PREFIX0, PREFIX1 and so on.
func populate(ts *testscript.TestScript, args []string) {
	workflows := number(ts, args[1])
	steps := number(ts, args[2])
	concurrently := func(n int, body func(name string) error) error {
		var group errgroup.Group
		group.SetLimit(32)
		for i := range n {
			group.Go(func() error { return body(fmt.Sprint(args[0], i)) })
		}
		return group.Wait()
	}
	withSDK(ts, func(ctx context.Context, c *client.Client) error {
		return concurrently(workflows, func(id string) error {
			_, err := client.Execute(ctx, c, id, func(ctx context.Context) (int, error) {
				return steps, concurrently(steps, func(step string) error {
					return client.Do(ctx, step, func(context.Context) error { return nil })
				})
			})
			return err
		})
	})
}

// replays ID STEP TEXT checks that the SDK gets this string from a guarded step
// without running its body, and completes the workflow.
func replays(ts *testscript.TestScript, args []string) {
	withSDK(ts, func(ctx context.Context, c *client.Client) error {
		got, err := client.Execute(ctx, c, args[0], func(ctx context.Context) (string, error) {
			return client.Run(ctx, args[1], func(context.Context) (string, error) { return "the body ran", nil }, client.AtMostOnce())
		})
		if err == nil && got != args[2] {
			return fmt.Errorf("got %q, want %q", got, args[2])
		}
		return err
	})
}

// big-json FILE SIZE writes a JSON string of SIZE bytes in which no part repeats.
func bigJSON(ts *testscript.TestScript, args []string) {
	size := number(ts, args[1])
	text := []byte(`"`)
	for i := 0; len(text) < size; i++ {
		text = fmt.Appendf(text, "%d,", i)
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), append(text[:size-1], '"'), 0o600))
}

// decodes MESSAGE FILE [MEMBER MESSAGE]... checks that a file is one such message,
// in protojson, with these further members and no other.
func decodes(ts *testscript.TestScript, args []string) {
	var members map[string]json.RawMessage
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(args[1])), &members))
	for pair := range slices.Chunk(args[2:], 2) {
		newMessage(ts, pair[1], string(members[pair[0]]))
		delete(members, pair[0])
	}
	rest, err := json.Marshal(members)
	ts.Check(err)
	newMessage(ts, args[0], string(rest))
}

// json FILE PATH JSON checks what a document has at a path such as steps.0.state.
// If JSON starts with < it is in that file.
func jsonAt(ts *testscript.TestScript, args []string) {
	decode := func(text string) (v any) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		ts.Check(decoder.Decode(&v))
		return v
	}
	got := decode(ts.ReadFile(args[0]))
	want := args[2]
	for part := range strings.SplitSeq(args[1], ".") {
		if list, ok := got.([]any); ok && number(ts, part) < len(list) {
			got = list[number(ts, part)]
		} else if object, _ := got.(map[string]any); object[part] != nil {
			got = object[part]
		} else {
			ts.Fatalf("%s has no %s", args[1], part)
		}
	}
	if file, ok := strings.CutPrefix(want, "<"); ok {
		want = ts.ReadFile(file)
	}
	if !reflect.DeepEqual(got, decode(want)) {
		ts.Fatalf("%s is %.200v, want %.200s", args[1], got, want)
	}
}

// sequences FILE checks that the output of watch --json has every event once,
// in order, from the first to the workflow's last.
func sequences(ts *testscript.TestScript, args []string) {
	var seen, last uint64
	for line := range strings.Lines(ts.ReadFile(args[0])) {
		if !json.Valid([]byte(line)) {
			ts.Fatalf("not one JSON object: %s", line)
		}
		news := newMessage(ts, "WatchWorkflowResponse", line).(*stepkeepv1.WatchWorkflowResponse)
		for _, e := range news.GetEvents() {
			seen++
			if e.GetSequence() != seen {
				ts.Fatalf("got event %d, want %d", e.GetSequence(), seen)
			}
		}
		last = news.GetWorkflow().GetSequence()
	}
	if seen == 0 || seen != last {
		ts.Fatalf("got %d events of %d", seen, last)
	}
}

// tamper DIR KEY OLD NEW replaces text in the values of a stopped sidecar's
// database, under the keys that match the regular expression KEY.
func tamper(ts *testscript.TestScript, args []string) {
	db, err := pebble.Open(ts.MkAbs(args[0]), &pebble.Options{ErrorIfNotExists: true, Logger: quietLogger{pebble.DefaultLogger}})
	ts.Check(err)
	defer db.Close()
	it, err := db.NewIter(nil)
	ts.Check(err)
	defer it.Close()
	key := regexp.MustCompile(args[1])
	found := false
	for it.First(); it.Valid(); it.Next() {
		if key.Match(it.Key()) && bytes.Contains(it.Value(), []byte(args[2])) {
			found = true
			ts.Check(db.Set(it.Key(), bytes.ReplaceAll(it.Value(), []byte(args[2]), []byte(args[3])), pebble.Sync))
		}
	}
	if !found {
		ts.Fatalf("no value holds %q", args[2])
	}
}

type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}
