package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const (
	// maxRequest is what gRPC would take in one message.
	maxRequest = 4 << 20
	// windowSize is the most events that the page gets at once. web/window.js has it too.
	windowSize = 200
)

// A call takes a request as protojson. Its reply is raw bytes, or is sent as JSON.
type call func(ctx context.Context, request []byte) (reply any, err error)

// calls is all that the page can ask for. The sidecar checks the role.
func (c Config) calls() map[string]call {
	o := c.Operator
	return map[string]call{
		"GetCaller":       unary(o.GetCaller),
		"ListWorkflows":   unary(o.ListWorkflows),
		"GetWorkflow":     unary(o.GetWorkflow),
		"GetStep":         unary(o.GetStep),
		"GetLedger":       unary(o.GetLedger),
		"ListApprovals":   unary(o.ListApprovals),
		"ListCheckpoints": unary(o.ListCheckpoints),
		"GetApproval":     decoded(c.getApproval),
		"WatchWorkflow":   decoded(c.window),
		"ReadBlob":        decoded(c.readBlob),

		"DecideApproval": decoded(c.decideApproval),
		"ResolveStep":    unary(o.ResolveStep),
		"ResumeWorkflow": unary(o.ResumeWorkflow),
		"SetBudget":      unary(o.SetBudget),
		"PauseWorkflow":  unary(o.PauseWorkflow),
		"CancelWorkflow": unary(o.CancelWorkflow),
		"RewindWorkflow": unary(o.RewindWorkflow),
	}
}

func (c Config) serve(w http.ResponseWriter, r *http.Request, next call) {
	request, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if err != nil {
		refuse(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("the console takes at most %d MiB in a request; "+
			"send a larger value with the command line", maxRequest>>20))
		return
	}
	reply, err := next(r.Context(), request)
	if err != nil {
		refuse(w, statusOf(err), c.Explain(err).Error())
		return
	}
	// A write fails only if the page has gone.
	if data, ok := reply.([]byte); ok {
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write(data)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(reply)
}

// statusOf returns the HTTP status by which the page tells an unreachable sidecar from one that refuses.
func statusOf(err error) int {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded:
		return http.StatusServiceUnavailable
	case codes.NotFound:
		return http.StatusNotFound
	}
	return http.StatusBadRequest
}

// protoJSON encodes a message as the page reads it. A value's JSON stays a string, and so does
// a 64-bit number, so that the browser rounds nothing.
type protoJSON struct{ proto.Message }

func (w protoJSON) MarshalJSON() ([]byte, error) {
	return protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(w.Message)
}

type message[M any] interface {
	*M
	proto.Message
}

// decoded makes a call of a function that takes a request message.
func decoded[M any, Request message[M]](body func(context.Context, Request) (any, error)) call {
	return func(ctx context.Context, data []byte) (any, error) {
		request := Request(new(M))
		if err := protojson.Unmarshal(data, request); err != nil {
			return nil, fmt.Errorf("the request is malformed: %w", err)
		}
		return body(ctx, request)
	}
}

// unary makes a call that only passes its request and its reply on.
func unary[M any, Request message[M], Reply proto.Message](rpc func(context.Context, Request, ...grpc.CallOption) (Reply, error)) call {
	return decoded(func(ctx context.Context, request Request) (any, error) {
		reply, err := rpc(ctx, request)
		return protoJSON{reply}, err
	})
}

// getApproval adds the diff of a write to memory, as the command line shows it.
func (c Config) getApproval(ctx context.Context, request *pb.GetApprovalRequest) (any, error) {
	reply, err := c.Operator.GetApproval(ctx, request)
	diff := display.MemoryDiff(reply.GetApproval(), []byte(reply.GetAction().GetJson()))
	return map[string]any{"reply": protoJSON{reply}, "diff": diff}, err
}

func (c Config) decideApproval(ctx context.Context, request *pb.DecideApprovalRequest) (any, error) {
	request.DecidedBy = c.User
	reply, err := c.Operator.DecideApproval(ctx, request)
	return protoJSON{reply}, err
}

func (c Config) readBlob(ctx context.Context, request *pb.ReadBlobRequest) (any, error) {
	return c.ReadBlob(ctx, request.GetWorkflowId(), request.GetBlob())
}

// window returns up to windowSize events from a sequence number on, each with its description.
// It does not wait for more. A browser has only six connections to a host, and a few tabs
// with open streams would use them up.
func (c Config) window(ctx context.Context, request *pb.WatchWorkflowRequest) (any, error) {
	if request.GetFromSequence() == 0 {
		return nil, errors.New("events are counted from 1")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.Operator.WatchWorkflow(ctx, request)
	if err != nil {
		return nil, err
	}
	entries := []map[string]any{}
	for {
		update, err := stream.Recv()
		if err != nil {
			return nil, err
		}
		events := update.GetEvents()
		room := windowSize - len(entries)
		for _, e := range events[:min(len(events), room)] {
			entries = append(entries, map[string]any{"event": protoJSON{e}, "text": display.Describe(e)})
		}
		next := request.GetFromSequence() + uint64(len(entries))
		if len(entries) == windowSize || next > update.GetWorkflow().GetSequence() {
			return entries, nil
		}
	}
}
