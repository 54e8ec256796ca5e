package rpc

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/token"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

// A method is one row of the method table. Make one with [unary], [blocking], [serverStream] or [rawStream].
type method struct {
	// roles may call it, besides an admin.
	roles []token.Role
	// newRequest and call are set for a unary RPC. call checks the request and handles it.
	newRequest func() proto.Message
	call       func(context.Context, engine.Caller, proto.Message) (proto.Message, error)
	// blocks says that call can wait without end.
	blocks bool
	// stream is set for a streaming RPC.
	stream func(*Server, grpc.ServerStream) error
}

// A message is a pointer to the generated type M.
type message[M any] interface {
	*M
	proto.Message
}

// unary returns the method of an RPC that has one request and one reply.
func unary[M any, Req message[M], Resp proto.Message](
	roles []token.Role, validate func(Req) error, handle func(context.Context, engine.Caller, Req) (Resp, error),
) method {
	return method{
		roles:      roles,
		newRequest: func() proto.Message { return Req(new(M)) },
		call: func(ctx context.Context, c engine.Caller, request proto.Message) (proto.Message, error) {
			req := request.(Req)
			if err := cmp.Or(validate(req), checkPrefix(c, req)); err != nil {
				return nil, err
			}
			resp, err := handle(ctx, c, req)
			return resp, toStatus(err)
		},
	}
}

// blocking is [unary] for an RPC that waits until something happens.
func blocking[M any, Req message[M], Resp proto.Message](
	roles []token.Role, validate func(Req) error, handle func(context.Context, engine.Caller, Req) (Resp, error),
) method {
	m := unary(roles, validate, handle)
	m.blocks = true
	return m
}

// serverStream returns the method of an RPC that answers one request with a stream.
func serverStream[M any, Req message[M], Resp proto.Message](
	roles []token.Role, validate func(Req) error, handle func(context.Context, engine.Caller, Req, func(Resp) error) error,
) method {
	return method{roles: roles, stream: func(s *Server, stream grpc.ServerStream) error {
		req := Req(new(M))
		if err := stream.RecvMsg(req); err != nil {
			return err
		}
		ctx := stream.Context()
		c := principalOf(ctx).caller()
		if err := cmp.Or(validate(req), checkPrefix(c, req)); err != nil {
			return err
		}
		send := func(resp Resp) error { return stream.SendMsg(resp) }
		s.auditStart(ctx, req)
		err := s.untilStop(ctx, func(ctx context.Context) error { return handle(ctx, c, req, send) })
		s.audit(ctx, req, err)
		return err
	}}
}

// rawStream returns the method of an RPC whose handler receives and validates the requests itself.
func rawStream[Req, Resp any](roles []token.Role, handle func(*grpc.GenericServerStream[Req, Resp]) error) method {
	return method{roles: roles, stream: func(_ *Server, stream grpc.ServerStream) error {
		return handle(&grpc.GenericServerStream[Req, Resp]{ServerStream: stream})
	}}
}

// register serves a generated service from the method table.
func (s *Server) register(service grpc.ServiceDesc) error {
	service.Methods = slices.Clone(service.Methods)
	for i, rpc := range service.Methods {
		m := s.methods[rpc.MethodName]
		if m.call == nil {
			return fmt.Errorf("the method table has no unary row for %s", rpc.MethodName)
		}
		// buf lint holds each request to its RPC's name.
		if request := proto.MessageName(m.newRequest()).Name(); string(request) != rpc.MethodName+"Request" {
			return fmt.Errorf("the method table's row for %s takes a %s", rpc.MethodName, request)
		}
		service.Methods[i].Handler = s.unaryHandler(m)
	}
	service.Streams = slices.Clone(service.Streams)
	for i, rpc := range service.Streams {
		m := s.methods[rpc.StreamName]
		if m.stream == nil {
			return fmt.Errorf("the method table has no streaming row for %s", rpc.StreamName)
		}
		service.Streams[i].Handler = func(_ any, stream grpc.ServerStream) error { return m.stream(s, stream) }
	}
	registrar{s}.RegisterService(&service, nil)
	return nil
}

func (s *Server) unaryHandler(m method) grpc.MethodHandler {
	return func(_ any, ctx context.Context, receive func(any) error, _ grpc.UnaryServerInterceptor) (resp any, err error) {
		req := m.newRequest()
		if err := receive(req); err != nil {
			return nil, err
		}
		c := principalOf(ctx).caller()
		if !m.blocks {
			return m.call(ctx, c, req)
		}
		err = s.untilStop(ctx, func(ctx context.Context) error {
			resp, err = m.call(ctx, c, req)
			return err
		})
		return resp, err
	}
}

// An attachedMethod is a method that can be called on an Attach stream.
type attachedMethod struct {
	method
	name string
	// request and reply are its fields in Call and in Reply.
	request, reply protoreflect.FieldDescriptor
}

// callRequest is the oneof of Call that holds the request.
var callRequest = (*pb.Call)(nil).ProtoReflect().Descriptor().Oneofs().ByName("request")

// attachedMethods returns the methods whose requests Call has a field for, by that field's number.
func attachedMethods(methods map[string]method) map[protoreflect.FieldNumber]*attachedMethod {
	replyFields := (*pb.Reply)(nil).ProtoReflect().Descriptor().Fields()
	attached := map[protoreflect.FieldNumber]*attachedMethod{}
	for name, m := range methods {
		if m.call == nil {
			continue
		}
		requestType := m.newRequest().ProtoReflect().Descriptor()
		for i := range callRequest.Fields().Len() {
			if field := callRequest.Fields().Get(i); field.Message() == requestType {
				attached[field.Number()] = &attachedMethod{method: m, name: name, request: field, reply: replyFields.ByName(field.Name())}
			}
		}
	}
	return attached
}
