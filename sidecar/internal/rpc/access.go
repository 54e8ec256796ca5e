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

// Who may make a call, besides an admin.
var (
	anyone    = []token.Role{token.Viewer, token.Approver, token.Agent}
	agents    = []token.Role{token.Agent}
	approvers = []token.Role{token.Approver}
	admins    = []token.Role{}
)

// rules has every RPC of the API by name, which no two services share. One that is
// missing here is denied to everyone. The calls on an Attach stream have the rules
// of their unary forms.
var rules = map[string][]token.Role{
	"OpenWorkflow": agents, "BeginStep": agents, "FinishStep": agents, "CloseWorkflow": agents, "RenewLease": agents, "ReportProgress": agents,
	"ReadOutcomes": agents, "AwaitStep": agents, "StartWorkflow": agents, "AwaitWork": agents, "SignalWorkflow": agents, "RecordSpend": agents,
	"SaveCheckpoint": agents, "DeclarePlan": agents, "Rewind": agents, "RecordRestore": agents, "WriteMemory": agents,

	"Attach": anyone, "AwaitWorkflow": anyone, "LoadCheckpoint": anyone, "ReadBlob": anyone, "GetCaller": anyone,
	"ListWorkflows": anyone, "GetWorkflow": anyone, "ListSteps": anyone, "GetStep": anyone, "ListEvents": anyone, "WatchWorkflow": anyone,
	"ListApprovals": anyone, "GetApproval": anyone, "GetLedger": anyone, "ListCheckpoints": anyone, "GetRestore": anyone,
	"GetMemory": anyone, "ListMemory": anyone, "ListMemoryVersions": anyone, "WatchMemory": anyone, "ListNamespaces": anyone,
	"ServerReflectionInfo": anyone, "List": anyone, "Watch": anyone, // the last two are of health, whose Check needs no token

	"DecideApproval": approvers, "AuditCheckpoint": approvers,
	"WriteBlob": {token.Agent, token.Approver}, // an answer can be large

	"ResolveStep": admins, "ResumeWorkflow": admins, "PauseWorkflow": admins, "CancelWorkflow": admins, "DeleteWorkflow": admins, "SetBudget": admins,
	"RewindWorkflow": admins, "ForkWorkflow": admins, "UndoRestore": admins, "GovernNamespace": admins,
	"Verify": admins, "ExportWorkflow": admins, "ImportWorkflow": admins, "Backup": admins, "MarkCaughtUp": admins,
}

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

// authenticate finds the caller of an RPC. Without tokens, its name is its user's, or if that
// is unknown its service's.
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
		// The lookup's timing can tell only of the digest.
		who.Token = tokens[token.Digest(strings.TrimSpace(secret))]
		if who.Name == "" || !strings.EqualFold(scheme, "bearer") {
			return nil, errUnknownToken
		}
		return who, who.may(method)
	}
	from := originOf(ctx)
	if !s.anyUser {
		if err := from.checkUser(); err != nil {
			return nil, err
		}
	}
	who.Name = cmp.Or(from.userName(), who.Name)
	return who, who.may(method)
}

func (s *Server) turnAway(why error) error {
	if s.turnedAway != nil {
		s.turnedAway(why)
	}
	return why
}

func (who *principal) may(method string) error {
	if roles, ok := rules[method]; !ok {
		return refusal.New(pb.Reason_REASON_DENIED, "no token may call %s", method)
	} else if who.Role != token.Admin && !slices.Contains(roles, who.Role) {
		return refusal.New(pb.Reason_REASON_DENIED, "token %q has the role %s, which may not call %s; use one with any of the roles %q",
			who.Name, who.Role, method, append(slices.Clip(roles), token.Admin))
	}
	return nil
}

func (who *principal) caller() engine.Caller {
	return engine.Caller{Actor: who.Name, Named: who.SHA256 != "", Prefix: who.Prefix}
}

// within refuses a request that names anything outside the caller's prefix. What a
// request leaves to the engine to find, such as a list or an approval, the engine checks.
func within(c engine.Caller, request any) error {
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
		lease, _ := workflow.ParseLease(r.GetLease()) // the engine refuses a malformed one
		names = append(names, lease.WorkflowID)
	}
	switch r := request.(type) {
	case *pb.BeginStepRequest:
		names = append(names, r.GetStartChild().GetWorkflowId(), r.GetWriteMemory().GetNamespace())
	case *pb.WriteMemoryRequest:
		names = append(names, r.GetWrite().GetNamespace())
	case *pb.ForkWorkflowRequest:
		names = append(names, r.GetForkId())
	case *pb.BackupRequest:
		return refusal.New(pb.Reason_REASON_DENIED, "token %q is limited to a prefix, and a backup has everything; use one that is not", c.Actor)
	case *pb.MarkCaughtUpRequest:
		return refusal.New(pb.Reason_REASON_DENIED, "token %q is limited to a prefix, and this concerns every workflow; use one that is not", c.Actor)
	}
	for _, name := range names {
		if err := c.MayUse(name); name != "" && err != nil {
			return err
		}
	}
	return nil
}

// GetCaller says who the caller is taken for.
func (s operatorService) GetCaller(ctx context.Context, _ *pb.GetCallerRequest) (*pb.GetCallerResponse, error) {
	who := principalOf(ctx)
	return &pb.GetCallerResponse{Name: who.Name, Role: string(who.Role), Prefix: who.Prefix, StoreId: s.storeID}, nil
}
