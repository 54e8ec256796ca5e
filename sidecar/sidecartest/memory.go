package sidecartest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A memoryVersion is one version of a key, without the fields that differ between two good runs.
type memoryVersion struct {
	Namespace, Key string
	Version        uint64
	// JSON is empty for a deletion.
	JSON string
}

// memory returns every version of every key, in an order that parallel writes to
// different keys do not change.
func (s *Sidecar) memory(ctx context.Context) (all []memoryVersion, _ error) {
	service := pb.NewMemoryServiceClient(s.client.Conn())
	list := &pb.ListNamespacesRequest{}
	for more := true; more; more = list.GetPageToken() != "" {
		page, err := service.ListNamespaces(ctx, list)
		if err != nil {
			return nil, err
		}
		list.PageToken = page.GetNextPageToken()
		for _, namespace := range page.GetNamespaces() {
			feed, err := service.WatchMemory(ctx, &pb.WatchMemoryRequest{Namespace: namespace.GetName()})
			for err == nil {
				var news *pb.WatchMemoryResponse
				news, err = feed.Recv()
				for _, m := range news.GetChanges() {
					all = append(all, memoryVersion{namespace.GetName(), m.GetKey(), m.GetVersion(), m.GetJson()})
				}
			}
			if !errors.Is(err, io.EOF) {
				return nil, err
			}
		}
	}
	slices.SortStableFunc(all, func(a, b memoryVersion) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Key, b.Key))
	})
	return all, nil
}
