package rpc

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/metadata"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/token"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// SetTokens makes these the only tokens that are accepted, on open streams too. With
// nil, every caller that is let in is an admin.
func (s *Server) SetTokens(file *token.File) {
	var byDigest map[string]token.Token
	if file != nil {
		byDigest = map[string]token.Token{}
		for _, t := range file.Tokens {
			byDigest[t.SHA256] = t
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tokens.Store(&byDigest)
	for who, end := range s.lasting {
		if !who.isAmong(byDigest) {
			end(errUnknownToken)
		}
	}
}

var errUnknownToken = refusal.New(pb.Reason_REASON_UNAUTHENTICATED,
	"this sidecar needs a token that it knows; set STEPKEEP_TOKEN to one from: stepkeep token add")

// A principal is who makes one RPC.
type principal struct {
	token.Token
	moved progress
}

// isAmong reports whether a set of tokens admits the caller. A nil set admits everyone.
func (who *principal) isAmong(tokens map[string]token.Token) bool {
	return tokens == nil || tokens[who.SHA256] == who.Token
}

type principalKey struct{}

func principalOf(ctx context.Context) *principal { return ctx.Value(principalKey{}).(*principal) }

// authenticate finds out who makes an RPC. Without tokens, the caller's name is that of its user on
// this machine. If that is unknown, it is "agent" or "operator", by the service that it calls.
func (s *Server) authenticate(ctx context.Context, fullMethod string) (*principal, error) {
	service, method, _ := strings.Cut(fullMethod[1:], "/")
	who := &principal{Token: token.Token{Name: "operator", Role: token.Admin}}
	if service == pb.AgentService_ServiceDesc.ServiceName {
		who.Name = "agent"
	}
	if tokens := *s.tokens.Load(); tokens != nil {
		headers := metadata.ValueFromIncomingContext(ctx, "authorization")
		if len(headers) != 1 {
			return nil, errUnknownToken
		}
		scheme, secret, _ := strings.Cut(headers[0], " ")
		// The lookup's timing can reveal something of the digest, but nothing of the token.
		who.Token = tokens[token.Digest(strings.TrimSpace(secret))]
		if who.Name == "" || !strings.EqualFold(scheme, "bearer") {
			return nil, errUnknownToken
		}
		return who, s.authorize(who, method)
	}
	from := originOf(ctx)
	if !s.anyUser {
		if err := from.checkUser(); err != nil {
			return nil, err
		}
	}
	who.Name = cmp.Or(from.userName(), who.Name)
	return who, s.authorize(who, method)
}

func (s *Server) turnAway(why error) error {
	if s.turnedAway != nil {
		s.turnedAway(why)
	}
	return why
}

// authorize refuses a call that the principal's role may not make. A method that is not in the
// table is denied to everyone.
func (s *Server) authorize(who *principal, name string) error {
	m, ok := s.methods[name]
	if !ok {
		return refusal.New(pb.Reason_REASON_DENIED, "no token may call %s", name)
	}
	if who.Role != token.Admin && !slices.Contains(m.roles, who.Role) {
		return refusal.New(pb.Reason_REASON_DENIED, "token %q has the role %s, which may not call %s; use one with any of the roles %q",
			who.Name, who.Role, name, append(slices.Clip(m.roles), token.Admin))
	}
	return nil
}

func (who *principal) caller() engine.Caller {
	return engine.Caller{Actor: who.Name, Named: who.SHA256 != "", Prefix: who.Prefix}
}

// checkPrefix refuses a request that names anything outside the caller's prefix. What a
// request leaves to the engine to find, such as a list or an approval, the engine checks.
func checkPrefix(c engine.Caller, request any) error {
	if c.Prefix == "" {
		return nil
	}
	var names []string
	if r, ok := request.(interface{ GetWorkflowId() string }); ok {
		names = append(names, r.GetWorkflowId())
	}
	if r, ok := request.(interface{ GetNamespace() string }); ok {
		names = append(names, r.GetNamespace())
	}
	if r, ok := request.(interface{ GetLease() string }); ok {
		lease, _ := workflow.ParseLease(r.GetLease()) // The engine refuses a malformed lease.
		names = append(names, lease.WorkflowID)
	}
	switch r := request.(type) {
	case *pb.BeginStepRequest:
		names = append(names, r.GetStartChild().GetWorkflowId(), r.GetWriteMemory().GetNamespace())
	case *pb.WriteMemoryRequest:
		names = append(names, r.GetWrite().GetNamespace())
	case *pb.ForkWorkflowRequest:
		names = append(names, r.GetForkId())
	}
	for _, name := range names {
		if err := c.MayUse(name); name != "" && err != nil {
			return err
		}
	}
	return nil
}

// getCaller says who the caller is taken for.
func (s *Server) getCaller(ctx context.Context, _ engine.Caller, _ *pb.GetCallerRequest) (*pb.GetCallerResponse, error) {
	who := principalOf(ctx)
	return &pb.GetCallerResponse{Name: who.Name, Role: string(who.Role), Prefix: who.Prefix, StoreId: s.storeID}, nil
}
