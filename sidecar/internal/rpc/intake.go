package rpc

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

// gRPC reads a message whole before anyone learns its size, so hundreds of large ones at once
// would all be in memory. The sidecar therefore reads them itself, and a large one only when
// there is room. Until then flow control holds the rest of it back at the caller.

const (
	// maxMessage is gRPC's usual limit.
	maxMessage = 4 << 20
	// maxIntake is how many bytes of large messages are read or served at once.
	maxIntake = 32 << 20
	// smallMessage is the most that is read with no place in the room. Larger ones are read in
	// pieces of this size, so that a slow caller is told from a stalled one.
	smallMessage = 64 << 10
)

// A messageSource is the part of gRPC's own stream that gives the bytes of messages.
type messageSource interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
}

// receive reads the next message of an RPC into m. The caller leaves the place, which is nil
// for a small message, once it has served that. own is gRPC's way to read a message, for a
// version of it that has no messageSource.
func (s *Server) receive(ctx context.Context, m any, own func(any) error) (_ *place, err error) {
	source, ok := grpc.ServerTransportStreamFromContext(ctx).(messageSource)
	if !ok {
		return nil, own(m)
	}
	size, err := readSize(source)
	if err != nil {
		return nil, err
	}
	data, err := source.Read(min(size, smallMessage))
	defer func() { data.Free() }()
	var held *place
	if err == nil && size > smallMessage {
		held, err = s.intake.enter(ctx, size, &principalOf(ctx).moved)
	}
	for left := size - smallMessage; err == nil && left > 0; left -= smallMessage {
		var piece mem.BufferSlice
		err = held.onWire(func() (err error) {
			piece, err = source.Read(min(left, smallMessage))
			return err
		})
		if err == nil {
			data = append(data, piece...)
		}
	}
	if err == nil {
		err = decode(data, m)
	}
	if err != nil {
		held.leave()
		return nil, readError(err)
	}
	return held, nil
}

// readSize reads the prefix of a message. It returns io.EOF if there are no more.
func readSize(source messageSource) (int, error) {
	var prefix [5]byte
	err := source.ReadMessageHeader(prefix[:])
	size := binary.BigEndian.Uint32(prefix[1:])
	switch {
	case errors.Is(err, io.EOF):
		return 0, io.EOF
	case err != nil:
		return 0, readError(err)
	case prefix[0] != 0:
		return 0, status.Error(codes.Unimplemented, "the sidecar takes no compressed messages")
	case size > maxMessage:
		return 0, status.Errorf(codes.ResourceExhausted, "grpc: received message larger than max (%d vs. %d)", size, maxMessage)
	}
	return int(size), nil
}

func decode(data mem.BufferSlice, m any) error {
	if err := encoding.GetCodecV2(proto.Name).Unmarshal(data, m); err != nil {
		return status.Errorf(codes.Internal, "grpc: error unmarshalling request: %v", err)
	}
	return nil
}

// readError never returns io.EOF, which would pass a message that broke off for the end of a stream.
func readError(err error) error {
	err = toStatus(err)
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return status.Errorf(codes.Unavailable, "the request broke off: %v", err)
}

// A registrar registers services whose unary calls are admitted first, and only then read.
type registrar struct{ *Server }

func (r registrar) RegisterService(desc *grpc.ServiceDesc, service any) {
	admitting := *desc
	admitting.Methods = slices.Clone(desc.Methods)
	for i, method := range desc.Methods {
		admitting.Methods[i].Handler = r.admitUnary("/"+desc.ServiceName+"/"+method.MethodName, method.Handler)
	}
	r.grpc.RegisterService(&admitting, service)
}
