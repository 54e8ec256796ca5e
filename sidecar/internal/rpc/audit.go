package rpc

import (
	"context"
	"path"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

// audit logs a call that only an admin may make. Some of those leave no event, such as a
// backup, or take the events away.
func (s *Server) audit(ctx context.Context, subject any, err error) {
	if attrs := s.auditAttrs(ctx, subject); attrs != nil {
		// A message could quote a value, so only the code is logged.
		s.log.Info("an admin made a call", append(attrs, "result", status.Code(toStatus(err)).String())...)
	}
}

// auditStart logs such a call before it streams anything, in case the sidecar dies before it ends.
func (s *Server) auditStart(ctx context.Context, subject any) {
	if attrs := s.auditAttrs(ctx, subject); attrs != nil {
		s.log.Info("an admin began a call", attrs...)
	}
}

// auditAttrs says who calls what, or returns nil if the call is not for admins alone.
func (s *Server) auditAttrs(ctx context.Context, subject any) []any {
	fullMethod, _ := grpc.Method(ctx)
	method := path.Base(fullMethod)
	if m, ok := s.methods[method]; !ok || len(m.roles) > 0 {
		return nil
	}
	attrs := []any{"call", method, "actor", principalOf(ctx).Name, "from", originOf(ctx).String()}
	if named, ok := subject.(interface{ GetWorkflowId() string }); ok && named.GetWorkflowId() != "" {
		attrs = append(attrs, "workflow", named.GetWorkflowId())
	}
	if named, ok := subject.(interface{ GetNamespace() string }); ok && named.GetNamespace() != "" {
		attrs = append(attrs, "namespace", named.GetNamespace())
	}
	return attrs
}
