package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"reflect"
	"time"

	"google.golang.org/grpc"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// Memory is one namespace of versioned JSON values. It outlives workflows.
//
// With a workflow's context, every method but Watch is a step, with a name such as
// "memory.put:namespace:key". A replay reads what the first run read, and a write takes effect
// exactly once. With any other context, a method acts at once.
//
// If an operator has governed the namespace, a write waits for a person to approve its diff. The
// write fails with [ErrDenied] if they deny it, and with [ErrConflict] if the key has changed
// meanwhile.
type Memory struct {
	c         *Client
	namespace string
}

// Memory returns a namespace, which need not exist yet.
func (c *Client) Memory(namespace string) *Memory { return &Memory{c, namespace} }

// A MemoryVersion is one version of one key.
type MemoryVersion struct {
	Key string `json:"key"`
	// Version counts from 1 for each key. A deletion is a version too.
	Version int64 `json:"version"`
	Deleted bool  `json:"deleted"`
	// Sequence is the version's place among all the changes to the namespace.
	Sequence int64     `json:"sequence"`
	Time     time.Time `json:"time"`
	// Workflow is the ID of the workflow that wrote the version, or empty if none did.
	Workflow string `json:"workflow"`
	// Value is set only by [Memory.Watch].
	Value json.RawMessage `json:"value,omitempty"`
}

func memoryVersion(m *pb.Memory) MemoryVersion {
	v := MemoryVersion{
		Key:      m.GetKey(),
		Version:  int64(m.GetVersion()),
		Deleted:  m.GetDeleted(),
		Sequence: int64(m.GetSequence()),
		Time:     m.GetTime().AsTime(),
		Workflow: m.GetWorkflowId(),
	}
	if m.GetJson() != "" {
		v.Value = json.RawMessage(m.GetJson())
	}
	return v
}

// A memoryQuery reads from the memory service through the given client.
type memoryQuery[T any] = func(context.Context, *Client, pb.MemoryServiceClient) (T, error)

// read runs a query. It is a step if ctx belongs to a workflow, except in a Reconcile function.
func read[T any](ctx context.Context, m *Memory, verb, key string, query memoryQuery[T]) (T, error) {
	err := limit.MemoryPlace(m.namespace, key)
	if key == "" && verb == "list" { // List takes a prefix, which may be empty.
		err = limit.ID("namespace", m.namespace, limit.Name)
	}
	if err != nil {
		var none T
		return none, checked(err)
	}
	if p := positionOf(ctx); p == nil || p.frame.reconciling {
		return query(ctx, m.c, pb.NewMemoryServiceClient(m.c.Conn()))
	}
	return runQuery(ctx, m.stepName(verb, key), func(ctx context.Context, x *execution) (T, error) {
		return query(ctx, x.c, pb.NewMemoryServiceClient(x.c.Conn()))
	}, Input([]string{m.namespace, key}))
}

func (m *Memory) stepName(verb, key string) string {
	return "memory." + verb + ":" + m.namespace + ":" + key
}

// Get decodes a key's value into out, which must be a pointer, and returns the value's version. If
// the key has no value, the version is 0 and the error matches [ErrNotFound].
func (m *Memory) Get(ctx context.Context, key string, out any) (version int64, err error) {
	type found struct {
		Version int64           `json:"version"`
		Value   json.RawMessage `json:"value"`
	}
	got, err := read(ctx, m, "get", key, func(ctx context.Context, c *Client, memory pb.MemoryServiceClient) (found, error) {
		resp, err := unary(ctx, c, memory.GetMemory, &pb.GetMemoryRequest{Namespace: m.namespace, Key: key})
		if errors.Is(err, ErrNotFound) {
			err = nil
		}
		return found{Version: int64(resp.GetMemory().GetVersion()), Value: memoryVersion(resp.GetMemory()).Value}, err
	})
	if err != nil {
		return 0, err
	}
	if got.Version == 0 {
		return 0, refused(refusal.New(pb.Reason_REASON_NOT_FOUND, "key %q of namespace %q has no value", key, m.namespace))
	}
	if err := decodeJSON(got.Value, out, false); err != nil {
		return 0, invalid("key %q of namespace %q does not fit %T: %v", key, m.namespace, out, err)
	}
	return got.Version, nil
}

const memoryPageSize = 1000

// A memoryPage is a page of keys or of versions.
type memoryPage interface {
	GetMemories() []*pb.Memory
	GetNextPageToken() string
}

func allPages(get func(token string) (memoryPage, error)) (all []MemoryVersion, _ error) {
	for token := ""; ; {
		page, err := get(token)
		if err != nil {
			return nil, err
		}
		for _, m := range page.GetMemories() {
			all = append(all, memoryVersion(m))
		}
		token = page.GetNextPageToken()
		if token == "" {
			return all, nil
		}
	}
}

// List returns the keys that start with prefix and have a value, in order.
func (m *Memory) List(ctx context.Context, prefix string) ([]MemoryVersion, error) {
	return read(ctx, m, "list", prefix, func(ctx context.Context, c *Client, memory pb.MemoryServiceClient) ([]MemoryVersion, error) {
		return allPages(func(token string) (memoryPage, error) {
			req := &pb.ListMemoryRequest{Namespace: m.namespace, Prefix: prefix, PageSize: memoryPageSize, PageToken: token}
			return unary(ctx, c, memory.ListMemory, req)
		})
	})
}

// History returns a key's versions, newest first.
func (m *Memory) History(ctx context.Context, key string) ([]MemoryVersion, error) {
	return read(ctx, m, "history", key, func(ctx context.Context, c *Client, memory pb.MemoryServiceClient) ([]MemoryVersion, error) {
		return allPages(func(token string) (memoryPage, error) {
			req := &pb.ListMemoryVersionsRequest{Namespace: m.namespace, Key: key, PageSize: memoryPageSize, PageToken: token}
			return unary(ctx, c, memory.ListMemoryVersions, req)
		})
	})
}

// A MemoryOption adjusts a write.
type MemoryOption func(*memorySettings)

type memorySettings struct {
	ifVersion *int64
	expiresIn time.Duration
}

// IfVersion makes a write conditional. The write fails with [ErrConflict] unless the key is still
// at this version, which [Memory.Get] returns. Version 0 means that the key has no value.
func IfVersion(version int64) MemoryOption {
	return func(s *memorySettings) { s.ifVersion = &version }
}

// ApproveWithin fails a write to a governed namespace with [ErrExpired] if nobody
// decides on it within d.
func ApproveWithin(d time.Duration) MemoryOption {
	return func(s *memorySettings) { s.expiresIn = max(d, 1) }
}

// Put sets a key to v, as JSON of at most 1 MiB, and returns its new version.
func (m *Memory) Put(ctx context.Context, key string, v any, opts ...MemoryOption) (version int64, err error) {
	document, err := encodeJSON(v)
	err = cmp.Or(checkType("it", reflect.TypeOf(v)), err, limit.Size("it", len(document), limit.MemoryValue))
	if err != nil {
		return 0, invalid("the value of key %q cannot be kept: %v", key, err)
	}
	w := &pb.MemoryWrite{Key: key, Change: &pb.MemoryWrite_Json{Json: string(document)}}
	return m.write(ctx, "put", json.RawMessage(document), w, opts)
}

// Delete removes a key's value, if it has one, and returns the key's version. The key's history
// stays.
func (m *Memory) Delete(ctx context.Context, key string, opts ...MemoryOption) (version int64, err error) {
	return m.write(ctx, "delete", nil, &pb.MemoryWrite{Key: key, Change: &pb.MemoryWrite_Delete{Delete: true}}, opts)
}

// Revert gives a key the value that it had at an earlier version, and returns the key's new
// version.
func (m *Memory) Revert(ctx context.Context, key string, to int64, opts ...MemoryOption) (version int64, err error) {
	if to < 1 {
		return 0, invalid("key %q cannot be reverted to version %d, since versions count from 1", key, to)
	}
	return m.write(ctx, "revert", to, &pb.MemoryWrite{Key: key, Change: &pb.MemoryWrite_RevertTo{RevertTo: uint64(to)}}, opts)
}

// write makes a write, as a step if ctx belongs to a workflow. change goes into that step's input.
func (m *Memory) write(ctx context.Context, verb string, change any, w *pb.MemoryWrite, opts []MemoryOption) (int64, error) {
	var s memorySettings
	for _, opt := range opts {
		opt(&s)
	}
	w.Namespace = m.namespace
	w.ExpiresIn = optional(s.expiresIn)
	if s.ifVersion != nil && *s.ifVersion < 0 {
		return 0, invalid("IfVersion is %d, but no key has a negative version", *s.ifVersion)
	}
	if s.ifVersion != nil {
		w.IfVersion = new(uint64(*s.ifVersion))
	}
	if err := limit.MemoryPlace(m.namespace, w.GetKey()); err != nil {
		return 0, checked(err)
	}
	type written struct {
		Version int64 `json:"version"`
	}
	if positionOf(ctx) != nil {
		write := waitFor(pb.StepKind_STEP_KIND_WRITE_MEMORY, func(req *pb.BeginStepRequest) {
			req.Wait = &pb.BeginStepRequest_WriteMemory{WriteMemory: w}
		})
		settings := &stepSettings{wait: write, input: new(any([]any{m.namespace, w.GetKey(), change}))}
		result, err := runWait(ctx, m.stepName(verb, w.GetKey()), settings, decodeSignal[written])
		return result.Version, err
	}
	req := &pb.WriteMemoryRequest{Write: w, RequestId: rand.Text()}
	resp, err := unary(ctx, m.c, pb.NewMemoryServiceClient(m.c.Conn()).WriteMemory, req)
	if resp.GetApprovalId() == "" {
		return int64(resp.GetVersion()), err
	}
	m.c.log.Info("waiting for the approval of a write to memory", "namespace", m.namespace, "approval", resp.GetApprovalId())
	result, err := Await[written](ctx, m.c, resp.GetWorkflowId())
	return result.Version, err
}

// Watch calls changed for each change whose Sequence is above after, in order and with none left
// out. It returns when ctx is done or changed returns an error.
//
// To keep an index current, store the latest Sequence with the index. Pass that as after when you
// start again.
func (m *Memory) Watch(ctx context.Context, after int64, changed func(MemoryVersion) error) error {
	if err := limit.ID("namespace", m.namespace, limit.Name); err != nil {
		return checked(err)
	}
	var stopped error
	err := m.c.resend(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		req := &pb.WatchMemoryRequest{Namespace: m.namespace, AfterSequence: uint64(max(after, 0)), Follow: true}
		stream, err := pb.NewMemoryServiceClient(m.c.Conn()).WatchMemory(ctx, req, grpc.WaitForReady(true))
		for err == nil {
			var news *pb.WatchMemoryResponse
			news, err = stream.Recv()
			for _, change := range news.GetChanges() {
				stopped = changed(memoryVersion(change))
				if stopped != nil {
					return nil
				}
				after = int64(change.GetSequence())
			}
		}
		return err
	})
	return cmp.Or(stopped, err)
}
