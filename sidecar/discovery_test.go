package sidecar_test

import (
	"strings"
	"testing"

	health "google.golang.org/grpc/health/grpc_health_v1"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestHealthReportsEachService(t *testing.T) {
	r := newRig(t)
	for _, service := range []string{"", "stepkeep.v1.AgentService", "stepkeep.v1.OperatorService"} {
		r.equal(must(r, health.NewHealthClient(r.conn).Check, &health.HealthCheckRequest{Service: service}).GetStatus(),
			health.HealthCheckResponse_SERVING)
	}
}

func TestReflectionHasACommentForEveryRPCAndItsFields(t *testing.T) {
	r := newRig(t)
	for _, compiled := range []protoreflect.FileDescriptor{pb.File_stepkeep_v1_agent_proto, pb.File_stepkeep_v1_operator_proto} {
		service := compiled.Services().Get(0)
		info, err := reflection.NewServerReflectionClient(r.conn).ServerReflectionInfo(r.ctx)
		r.ok(err)
		r.ok(info.Send(&reflection.ServerReflectionRequest{
			MessageRequest: &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: string(service.FullName())},
		}))
		resp, err := info.Recv()
		r.ok(err)
		set := &descriptorpb.FileDescriptorSet{}
		for _, b := range resp.GetFileDescriptorResponse().GetFileDescriptorProto() {
			file := &descriptorpb.FileDescriptorProto{}
			r.ok(proto.Unmarshal(b, file))
			set.File = append(set.File, file)
		}
		served, err := protodesc.NewFiles(set)
		r.ok(err)

		wantComment := func(name protoreflect.FullName) {
			d, err := served.FindDescriptorByName(name)
			if err != nil || strings.TrimSpace(d.ParentFile().SourceLocations().ByDescriptor(d).LeadingComments) == "" {
				t.Errorf("%s is served with no comment (%v)", name, err)
			}
		}
		for i := range service.Methods().Len() {
			method := service.Methods().Get(i)
			wantComment(method.FullName())
			for _, fields := range []protoreflect.FieldDescriptors{method.Input().Fields(), method.Output().Fields()} {
				for j := range fields.Len() {
					wantComment(fields.Get(j).FullName())
				}
			}
		}
	}
}
