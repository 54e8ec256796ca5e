package engine

import (
	"cmp"
	"context"
	"encoding/base64"
	"iter"
	"strconv"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/memory"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// WriteMemory writes from outside any workflow.
func (e *Engine) WriteMemory(ctx context.Context, c Caller, req *pb.WriteMemoryRequest) (*pb.WriteMemoryResponse, error) {
	w, random := req.GetWrite(), e.randomBytes()
	holder := workflow.HolderID(w, cmp.Or(req.GetRequestId(), string(random)))
	held, err := view(ctx, e, holder, func(tx *workflow.Tx, _ *logs.Source) (bool, error) {
		return tx.HoldsWrite(), nil
	})
	if err != nil {
		return nil, err
	}
	resp, err := decide(ctx, e, c, memory.ID(w.GetNamespace()), func(tx *memory.Tx) (*pb.WriteMemoryResponse, error) {
		return tx.WriteMemory(w, holder, held)
	})
	if resp != nil || err != nil {
		return resp, err
	}
	return decide(ctx, e, c, holder, func(tx *workflow.Tx) (*pb.WriteMemoryResponse, error) {
		return tx.HoldWrite(w, random)
	})
}

// GovernNamespace says whether writes need approval.
func (e *Engine) GovernNamespace(ctx context.Context, c Caller, req *pb.GovernNamespaceRequest) (*pb.GovernNamespaceResponse, error) {
	return decide(ctx, e, c, memory.ID(req.GetNamespace()), func(tx *memory.Tx) (*pb.GovernNamespaceResponse, error) {
		return tx.Govern(req)
	})
}

// GetMemory returns a value.
func (e *Engine) GetMemory(ctx context.Context, _ Caller, req *pb.GetMemoryRequest) (*pb.GetMemoryResponse, error) {
	return view(ctx, e, memory.ID(req.GetNamespace()), func(tx *memory.Tx, _ *logs.Source) (*pb.GetMemoryResponse, error) {
		return tx.GetMemory(req)
	})
}

// fill returns a page of versions, and the first version that did not fit.
func fill(size uint32, memories iter.Seq[*pb.Memory]) (page []*pb.Memory, next *pb.Memory) {
	p := newPage(size)
	for m := range memories {
		if p.full() {
			return page, m
		}
		page = append(page, m)
		p.add(m)
	}
	return page, nil
}

// ListMemory returns a page of keys.
func (e *Engine) ListMemory(ctx context.Context, _ Caller, req *pb.ListMemoryRequest) (*pb.ListMemoryResponse, error) {
	from, err := base64.RawURLEncoding.DecodeString(req.GetPageToken())
	if err != nil {
		return nil, badToken()
	}
	return view(ctx, e, memory.ID(req.GetNamespace()), func(tx *memory.Tx, _ *logs.Source) (*pb.ListMemoryResponse, error) {
		page, next := fill(req.GetPageSize(), tx.Memories(req.GetPrefix(), string(from)))
		return &pb.ListMemoryResponse{Memories: page, NextPageToken: base64.RawURLEncoding.EncodeToString([]byte(next.GetKey()))}, nil
	})
}

// ListMemoryVersions returns a page of a key's history.
func (e *Engine) ListMemoryVersions(
	ctx context.Context, _ Caller, req *pb.ListMemoryVersionsRequest,
) (*pb.ListMemoryVersionsResponse, error) {
	from, err := strconv.ParseUint("0"+req.GetPageToken(), 10, 64)
	if err != nil {
		return nil, badToken()
	}
	return view(ctx, e, memory.ID(req.GetNamespace()), func(tx *memory.Tx, _ *logs.Source) (*pb.ListMemoryVersionsResponse, error) {
		page, next := fill(req.GetPageSize(), tx.Versions(req.GetKey(), from))
		resp := &pb.ListMemoryVersionsResponse{Memories: page}
		if next != nil {
			resp.NextPageToken = strconv.FormatUint(next.GetVersion(), 10)
		}
		return resp, nil
	})
}

// ListNamespaces returns a page of namespaces.
func (e *Engine) ListNamespaces(ctx context.Context, c Caller, req *pb.ListNamespacesRequest) (*pb.ListNamespacesResponse, error) {
	from, err := base64.RawURLEncoding.DecodeString(req.GetPageToken())
	if err != nil {
		return nil, badToken()
	}
	resp, p := &pb.ListNamespacesResponse{}, newPage(req.GetPageSize())
	for pair, err := range e.store.Scan(ctx, journal.Range{
		Space:  journal.Index,
		Prefix: memory.IndexPrefix + c.Prefix,
		From:   memory.IndexPrefix + string(from),
	}) {
		if err != nil {
			return nil, logs.Explain("", err)
		}
		name := pair.Key[len(memory.IndexPrefix):]
		if p.full() {
			resp.NextPageToken = base64.RawURLEncoding.EncodeToString([]byte(name))
			break
		}
		n, err := view(ctx, e, memory.ID(name), func(tx *memory.Tx, _ *logs.Source) (*pb.Namespace, error) {
			return tx.Namespace(), nil
		})
		if err != nil {
			return nil, err
		}
		resp.Namespaces = append(resp.Namespaces, n)
		p.add(n)
	}
	return resp, nil
}

// WatchMemory sends a namespace's changes. As with a workflow, a slow watcher
// reads the history at its own pace.
func (e *Engine) WatchMemory(ctx context.Context, _ Caller, req *pb.WatchMemoryRequest, send func(*pb.WatchMemoryResponse) error) error {
	id, after := memory.ID(req.GetNamespace()), req.GetAfterSequence()
	next := func(tx *memory.Tx, src *logs.Source) (*pb.WatchMemoryResponse, error) {
		if err := tx.Reached(after); err != nil {
			return nil, err
		}
		resp, p := &pb.WatchMemoryResponse{}, newPage(maxPageSize)
		for event, err := range src.Events(after+1, tx.Sequence()) {
			if err != nil || p.full() {
				return resp, err
			}
			if m := tx.Written(event.Event); m != nil {
				resp.Changes = append(resp.Changes, tx.WithValue(m))
				p.add(m)
			}
			after = event.Sequence
		}
		return resp, nil
	}
	return e.await(ctx, id, func() (bool, time.Time, error) {
		for {
			news, err := view(ctx, e, id, next)
			if err != nil || len(news.GetChanges()) == 0 {
				return req.GetFollow(), time.Time{}, err
			}
			if err := send(news); err != nil {
				return false, time.Time{}, err
			}
		}
	})
}
