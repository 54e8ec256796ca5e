package rpc

import (
	_ "embed" // for api.binpb
	"sync"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// api describes the API with its comments, which generated code leaves out.
//
//go:embed api.binpb
var api []byte

// descriptors is parsed once, since a test binary starts many sidecars.
var descriptors = sync.OnceValues(func() (*protoregistry.Files, error) {
	set := &descriptorpb.FileDescriptorSet{}
	if err := proto.Unmarshal(api, set); err != nil {
		return nil, err
	}
	for _, file := range []protoreflect.FileDescriptor{
		grpc_health_v1.File_grpc_health_v1_health_proto,
		grpc_reflection_v1.File_grpc_reflection_v1_reflection_proto,
		grpc_reflection_v1alpha.File_grpc_reflection_v1alpha_reflection_proto, // older clients know no other
		errdetails.File_google_rpc_error_details_proto,
	} {
		set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
	}
	return protodesc.NewFiles(set)
})

func registerReflection(s *grpc.Server) error {
	files, err := descriptors()
	if err != nil {
		return err
	}
	options := reflection.ServerOptions{Services: s, DescriptorResolver: files}
	grpc_reflection_v1.RegisterServerReflectionServer(s, reflection.NewServerV1(options))
	grpc_reflection_v1alpha.RegisterServerReflectionServer(s, reflection.NewServer(options))
	return nil
}
