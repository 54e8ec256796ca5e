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
	fullMethod, _ := grpc.Method(ctx)
	method := path.Base(fullMethod)
	if roles, ok := rules[method]; !ok || len(roles) > 0 {
		return
	}
	attrs := []any{"call", method, "actor", visitOf(ctx).Name, "from", originOf(ctx).String()}
	if named, ok := subject.(interface{ GetWorkflowId() string }); ok && named.GetWorkflowId() != "" {
		attrs = append(attrs, "workflow", named.GetWorkflowId())
	}
	if named, ok := subject.(interface{ GetNamespace() string }); ok && named.GetNamespace() != "" {
		attrs = append(attrs, "namespace", named.GetNamespace())
	}
	// A message could quote a value, so only the code is logged.
	s.log.Info("an admin made a call", append(attrs, "result", status.Code(toStatus(err)).String())...)
}
