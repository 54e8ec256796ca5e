package rpc

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

type memoryService struct {
	pb.UnimplementedMemoryServiceServer
	*Server
}

func (s memoryService) WatchMemory(req *pb.WatchMemoryRequest, stream pb.MemoryService_WatchMemoryServer) error {
	return s.stream(stream.Context(), req, func(ctx context.Context) error { return s.engine.WatchMemory(ctx, req, stream.Send) })
}

func (s memoryService) GetMemory(ctx context.Context, req *pb.GetMemoryRequest) (*pb.GetMemoryResponse, error) {
	return unary(ctx, req, s.engine.GetMemory)
}

func (s memoryService) ListMemory(ctx context.Context, req *pb.ListMemoryRequest) (*pb.ListMemoryResponse, error) {
	return unary(ctx, req, s.engine.ListMemory)
}

func (s memoryService) WriteMemory(ctx context.Context, req *pb.WriteMemoryRequest) (*pb.WriteMemoryResponse, error) {
	return unary(ctx, req, s.engine.WriteMemory)
}

func (s memoryService) ListMemoryVersions(ctx context.Context, req *pb.ListMemoryVersionsRequest) (*pb.ListMemoryVersionsResponse, error) {
	return unary(ctx, req, s.engine.ListMemoryVersions)
}

func (s memoryService) ListNamespaces(ctx context.Context, req *pb.ListNamespacesRequest) (*pb.ListNamespacesResponse, error) {
	return unary(ctx, req, s.engine.ListNamespaces)
}

func (s memoryService) GovernNamespace(ctx context.Context, req *pb.GovernNamespaceRequest) (*pb.GovernNamespaceResponse, error) {
	return unary(ctx, req, s.engine.GovernNamespace)
}
