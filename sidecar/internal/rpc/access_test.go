package rpc

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/token"
)

// allowed has every RPC under those who may call it. It is written apart from the rules.
var allowed = map[string]string{
	"nobody stranger viewer approver agent admin": "Check",
	"viewer approver agent admin": `List Watch ServerReflectionInfo GetCaller Attach AwaitWorkflow LoadCheckpoint ReadBlob ListWorkflows GetWorkflow
		ListSteps GetStep ListEvents WatchWorkflow ListApprovals GetApproval GetLedger ListCheckpoints GetRestore GetMemory ListMemory
		ListMemoryVersions WatchMemory ListNamespaces`,
	"agent admin": `OpenWorkflow BeginStep FinishStep CloseWorkflow RenewLease ReportProgress ReadOutcomes AwaitStep StartWorkflow AwaitWork
		SignalWorkflow RecordSpend SaveCheckpoint DeclarePlan Rewind RecordRestore WriteMemory`,
	"approver admin":       "DecideApproval AuditCheckpoint",
	"approver agent admin": "WriteBlob",
	"admin": `ResolveStep ResumeWorkflow PauseWorkflow CancelWorkflow DeleteWorkflow SetBudget RewindWorkflow ForkWorkflow UndoRestore
		GovernNamespace Verify ExportWorkflow ImportWorkflow Backup MarkCaughtUp`,
}

func TestEveryRPCAndEveryCallOnAttachIsDeniedToAllWhoHaveNoRuleForIt(t *testing.T) {
	t.Setenv("STEPKEEP_TOKEN", "")
	f, callers := start(t, nil), map[string][]string{}
	for who, methods := range allowed {
		for method := range strings.FieldsSeq(methods) {
			callers[method] = strings.Fields(who)
		}
	}
	for who, refusal := range map[string]pb.Reason{"nobody": unknown, "stranger": unknown, "viewer": denied, "approver": denied, "agent": denied, "admin": denied} {
		u, attached := f.as(strings.TrimPrefix(who, "nobody")), 0
		for _, m := range f.methods() {
			may := callers[string(m.Name())]
			if may == nil {
				t.Fatalf("%s is not in allowed, in access_test.go; list it under those who may call it", m.FullName())
			}
			answers := []error{u.send(m, newRequest(m))}
			if carried, err := u.sendAttached(newRequest(m)); carried {
				answers, attached = append(answers, err), attached+1
			}
			for _, err := range answers {
				if got := reasonOf(err); slices.Contains(may, who) && (got == denied || got == unknown) || !slices.Contains(may, who) && got != refusal {
					t.Errorf("%s calls %s, which is for %v: %v", who, m.FullName(), may, err)
				}
			}
		}
		if want := callRequest.Fields().Len() - 2; attached != want { // all but abandon and ping
			t.Errorf("tried %d of the %d calls on Attach", attached, want)
		}
	}
}

func TestAMethodWithNoRuleIsDeniedToAll(t *testing.T) {
	f := start(t, nil, func(s *Server) {
		serve := func(any, grpc.ServerStream) error { return errors.New("it was served") }
		s.grpc.RegisterService(&grpc.ServiceDesc{ServiceName: "new.Service", Streams: []grpc.StreamDesc{{StreamName: "Novelty", Handler: serve, ServerStreams: true}}}, nil)
	})
	for _, role := range token.Roles {
		f.refused(f.as(string(role)).sdk.Conn().Invoke(f.ctx, "/new.Service/Novelty", &pb.BackupRequest{}, &pb.BackupResponse{}), denied, "no token may call Novelty")
	}
}

func TestOnlyOneBearerHeaderWithTheSecretItselfPasses(t *testing.T) {
	t.Setenv("STEPKEEP_TOKEN", "")
	u := start(t, nil).as("")
	call := func(headers ...string) (*pb.GetCallerResponse, error) {
		return u.GetCaller(metadata.NewOutgoingContext(u.ctx, metadata.MD{"authorization": headers}), &pb.GetCallerRequest{})
	}
	for _, headers := range [][]string{{"admin"}, {"Basic admin"}, {"Bearer "}, {"Bearer " + token.Digest("admin")}, {"Bearer viewer", "Bearer admin"}} {
		u.refused(errOf(call(headers...)), unknown, "STEPKEEP_TOKEN")
	}
	if got, err := call("bearer  a/agent"); !proto.Equal(got, &pb.GetCallerResponse{Name: "a/agent", Role: "agent", Prefix: "a/"}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTheTokensNameIsTheActorAndTheDeciderWhateverTheRequestSays(t *testing.T) {
	f := start(t, nil)
	agent, approver := f.as("a/agent"), f.as("a/approver")
	lease, approval := agent.ask("a/w")
	must(approver, approver.DecideApproval, approving(approval))
	must(agent, agent.SaveCheckpoint, &pb.SaveCheckpointRequest{Lease: lease, StepId: "c", Name: "c"})
	audited := must(approver, approver.AuditCheckpoint, &pb.AuditCheckpointRequest{WorkflowId: "a/w", Checkpoint: "c", Finding: &pb.Finding{Passed: true}, AuditedBy: "the boss"})
	decided := must(agent, agent.GetApproval, &pb.GetApprovalRequest{ApprovalId: approval})
	f.equal([]string{audited.GetCheckpoint().GetAuditedBy(), decided.GetApproval().GetDecidedBy()}, "a/approver", "a/approver")

	events := must(agent, agent.ListEvents, &pb.ListEventsRequest{WorkflowId: "a/w"}).GetEvents()
	if got := slices.Compact(each(events, (*pb.Event).GetActor)); !slices.Equal(got, []string{"a/agent", "a/approver", "a/agent", "a/approver"}) {
		t.Errorf("the actors are %q", got)
	}
}

// The RPCs for these are denied to it. These are the ways round by its own.
func TestAnAgentCannotDoAnOperatorsWorkWithItsOwnCalls(t *testing.T) {
	f := start(t, nil)
	u, admin := f.as("agent"), f.as("admin")
	finish := func(lease, step string) error {
		return errOf(u.FinishStep(f.ctx, &pb.FinishStepRequest{Lease: lease, StepId: step, Attempt: 1, Outcome: &pb.FinishStepRequest_Result{Result: jsonValue("true")}}))
	}
	reopen := func(lease, id string, budgets map[string]float64) string {
		_, _ = u.CloseWorkflow(f.ctx, &pb.CloseWorkflowRequest{Lease: lease})
		resp, _ := u.OpenWorkflow(f.ctx, &pb.OpenWorkflowRequest{WorkflowId: id, ResumeFailed: true, Budgets: budgets})
		return resp.GetLease()
	}
	stateOf := func(id, step string) string {
		return must(u, u.GetStep, &pb.GetStepRequest{WorkflowId: id, StepId: step}).GetStep().GetState().String()
	}

	// It cannot finish a step that waits for a person, or run it as a plain one.
	lease, _ := u.ask("asks")
	_ = finish(lease, "ask")
	_, _ = u.BeginStep(f.ctx, &pb.BeginStepRequest{Lease: lease, StepId: "ask"})
	lease = u.open("gated")
	must(u, u.BeginStep, &pb.BeginStepRequest{Lease: lease, StepId: "pay", Gate: &pb.ApprovalTerms{Action: jsonValue("1")}})
	_ = finish(lease, "pay")
	_, _ = u.BeginStep(f.ctx, &pb.BeginStepRequest{Lease: lease, StepId: "pay"})
	f.equal([]string{stateOf("asks", "ask"), stateOf("gated", "pay")}, "STEP_STATE_WAITING", "STEP_STATE_WAITING")

	// Resuming does not run an uncertain step again.
	charge := &pb.BeginStepRequest{Lease: u.open("doubts"), StepId: "charge", Guarded: true}
	must(u, u.BeginStep, charge)
	for range 2 {
		charge.Lease = reopen(charge.GetLease(), "doubts", nil)
		if verdict := must(u, u.BeginStep, charge); verdict.GetUncertain() == nil {
			t.Errorf("the verdict is %v", verdict)
		}
	}

	// A budget stands against a larger one, a resume and a refund.
	lease = reopen("", "spends", map[string]float64{"usd": 1})
	must(u, u.BeginStep, &pb.BeginStepRequest{Lease: lease, StepId: "s"})
	must(u, u.RecordSpend, &pb.RecordSpendRequest{Lease: lease, StepId: "s", Unit: "usd", Amount: 2})
	f.refused(errOf(u.RecordSpend(f.ctx, &pb.RecordSpendRequest{Lease: lease, StepId: "s", Unit: "usd", Amount: -2})), pb.Reason_REASON_INVALID, "from 0")
	f.ok(finish(lease, "s"))
	for range 2 {
		lease = reopen(lease, "spends", map[string]float64{"usd": 100})
		if verdict, _ := u.BeginStep(f.ctx, &pb.BeginStepRequest{Lease: lease, StepId: "more"}); verdict.GetExecute() != nil {
			t.Error("it went on past its budget")
		}
	}
	if w := must(u, u.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: "spends"}).GetWorkflow(); w.GetBudgets()["usd"] != 1 {
		t.Errorf("the workflow is %v", w)
	}

	// A governed write stays staged, even if it takes over the workflow that holds it.
	must(admin, admin.GovernNamespace, &pb.GovernNamespaceRequest{Namespace: "rules", Governed: proto.Bool(true)})
	holder := must(u, u.WriteMemory, &pb.WriteMemoryRequest{Write: put("rules")}).GetWorkflowId()
	_ = finish(reopen("", holder, nil), must(u, u.ListSteps, &pb.ListStepsRequest{WorkflowId: holder}).GetSteps()[0].GetStepId())
	lease = u.open("writes")
	must(u, u.BeginStep, &pb.BeginStepRequest{Lease: lease, StepId: "w", Wait: &pb.BeginStepRequest_WriteMemory{WriteMemory: put("rules")}})
	_ = finish(lease, "w")
	f.refused(errOf(u.GetMemory(f.ctx, &pb.GetMemoryRequest{Namespace: "rules", Key: "k"})), pb.Reason_REASON_NOT_FOUND, "")

	// Its own audit does not overrule an outsider's.
	lease = u.open("saves")
	must(u, u.SaveCheckpoint, &pb.SaveCheckpointRequest{Lease: lease, StepId: "c", Name: "c"})
	must(u, u.BeginStep, &pb.BeginStepRequest{Lease: lease, StepId: "audit", Inspect: true})
	must(admin, admin.AuditCheckpoint, &pb.AuditCheckpointRequest{WorkflowId: "saves", Checkpoint: "c", Finding: &pb.Finding{Reason: "no"}})
	must(u, u.FinishStep, &pb.FinishStepRequest{Lease: lease, StepId: "audit", Attempt: 1, Outcome: &pb.FinishStepRequest_Audit{Audit: &pb.Audit{Checkpoint: 1, Finding: &pb.Finding{Passed: true}}}})
	f.equal([]string{must(u, u.ListCheckpoints, &pb.ListCheckpointsRequest{WorkflowId: "saves"}).GetCheckpoints()[0].GetState().String()}, "CHECKPOINT_STATE_REJECTED")
}

func TestAnAgentsTokenWithAPrefixIsEnoughForTheSDK(t *testing.T) {
	f := start(t, nil)
	c, dir := f.as("a/agent").sdk, t.TempDir()
	w, memory := client.NewWorker(c), c.Memory("a/notes")
	client.Register(w, "child", func(ctx context.Context, _ int) (int, error) { return client.Receive[int](ctx, "go", 0) })
	serving, stop := context.WithCancel(f.ctx)
	served := make(chan error)
	go func() { served <- w.Serve(serving) }()
	defer func() { stop(); f.ok(<-served) }()

	got, err := client.Execute(f.ctx, c, "a/w", func(ctx context.Context) (int, error) {
		f.ok(client.DeclarePlan(ctx, "all of it"))
		mark, err := client.Checkpoint(ctx, "c", 1, client.Workspace(dir),
			client.Audit(func(context.Context, int) (client.Finding, error) { return client.Finding{Passed: true}, nil }))
		f.ok(err)
		if len(mark.Notes) == 0 {
			return 0, client.Rewind(ctx, "c", "again")
		}
		f.ok(errOf(client.Run(ctx, "large", func(ctx context.Context) ([]byte, error) {
			return make([]byte, 600<<10), errors.Join(client.Spend(ctx, "usd", 1), client.Progress(ctx, 1, 2, ""))
		})))
		f.ok(errors.Join(errOf(client.Checkpoints(ctx)), errOf(memory.Put(ctx, "k", 1)), errOf(memory.Get(ctx, "k", new(int))),
			errOf(memory.List(ctx, "")), errOf(memory.History(ctx, "k"))))
		child, err := client.StartChild[int](ctx, "child", "child", 0, client.ChildID("a/child"))
		f.ok(errors.Join(err, c.Signal(f.ctx, "a/child", "go", 7)))
		return child.Await(ctx)
	})
	if got != 7 || err != nil {
		t.Errorf("got %d, %v", got, err)
	}
	f.ok(errors.Join(c.Start(f.ctx, "other", "a/started", 0), errOf(client.Await[int](f.ctx, c, "a/child")), errOf(memory.Delete(f.ctx, "k")),
		errOf(c.SaveCheckpoint(f.ctx, "a/state", 1, client.Save{})), errOf(client.LoadCheckpoint[int](f.ctx, c, "a/state"))))
	seen := errors.New("seen")
	if err := memory.Watch(f.ctx, 0, func(client.MemoryVersion) error { return seen }); !errors.Is(err, seen) {
		t.Error(err)
	}

	// A denial is no outcome, so a wider token can take the workflow on.
	for id, stray := range map[string]func(context.Context) (int64, error){
		"a/reads":  func(ctx context.Context) (int64, error) { return c.Memory("b/notes").Get(ctx, "k", new(int)) },
		"a/writes": func(ctx context.Context) (int64, error) { return c.Memory("b/notes").Put(ctx, "k", 1) },
	} {
		_, err := client.Execute(f.ctx, c, id, stray)
		if u := f.as("viewer"); !errors.Is(err, client.ErrForbidden) ||
			must(u, u.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: id}).GetWorkflow().GetState() != pb.WorkflowState_WORKFLOW_STATE_PENDING {
			t.Errorf("%s ends with %v", id, err)
		}
	}
}

func TestRevokingATokenEndsItsStreamsAndNoOthers(t *testing.T) {
	f := start(t, nil)
	u, spared := f.as("admin"), f.as("viewer")
	u.open("w")
	watch := &pb.WatchWorkflowRequest{WorkflowId: "w", FromSequence: 1}
	kept, watched := must(spared, spared.WatchWorkflow, watch), must(u, u.WatchWorkflow, watch)
	followed := must(u, u.WatchMemory, &pb.WatchMemoryRequest{Namespace: "n", Follow: true})
	health := must(u, grpc_health_v1.NewHealthClient(u.sdk.Conn()).Watch, &grpc_health_v1.HealthCheckRequest{})
	ends := []func() error{func() error { return errOf(drain(watched)) }, func() error { return errOf(drain(followed)) }, func() error { return errOf(drain(health)) }}
	for _, m := range f.methods() { // each stream on which a client may stay silent
		if m.IsStreamingClient() {
			stream, err := u.sdk.Conn().NewStream(f.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/"+string(m.Parent().FullName())+"/"+string(m.Name()))
			f.ok(err)
			ends = append(ends, func() error { return stream.RecvMsg(&pb.AttachResponse{}) })
		}
	}
	awaited := make(chan error)
	go func() {
		awaited <- errOf(u.AwaitWorkflow(f.ctx, &pb.AwaitWorkflowRequest{WorkflowId: "w", UntilEnded: true}))
	}()
	ends = append(ends, func() error { return <-awaited })
	f.awaitVisits(len(ends) + 1)

	f.server.SetTokens(tokensBut("admin"))
	for _, end := range ends {
		f.refused(end(), unknown, "needs a token")
	}
	f.awaitVisits(1)
	f.ok(errOf(kept.Recv()))

	// One whose prefix narrows loses them too.
	narrowed := tokensBut()
	narrowed.Tokens[0].Prefix = "a/"
	f.server.SetTokens(narrowed)
	f.refused(errOf(drain(kept)), unknown, "")
}

func TestTheSDKStopsWhenItsTokenIsRevoked(t *testing.T) {
	f := start(t, nil)
	c, running, ended := f.as("agent").sdk, make(chan bool), make(chan error)
	w := client.NewWorker(c)
	client.Register(w, "n", func(context.Context, int) (int, error) { return 0, nil })
	jobs := []func() error{
		func() error { return w.Serve(f.ctx) },
		func() error { return c.Memory("n").Watch(f.ctx, 0, func(client.MemoryVersion) error { return nil }) },
		func() error {
			return errOf(client.Execute(f.ctx, c, "waits", func(ctx context.Context) (int, error) { return client.Receive[int](ctx, "never", 0) }))
		},
		func() error {
			return errOf(client.Execute(f.ctx, c, "runs", func(ctx context.Context) (int, error) {
				return 0, client.Do(ctx, "long", func(ctx context.Context) error {
					close(running)
					<-ctx.Done()
					return ctx.Err()
				})
			}))
		},
	}
	for _, job := range jobs {
		go func() { ended <- job() }()
	}
	<-running
	f.server.SetTokens(tokensBut("agent"))
	for range jobs {
		if err := <-ended; !errors.Is(err, client.ErrForbidden) || !strings.Contains(err.Error(), "STEPKEEP_TOKEN") || f.ctx.Err() != nil {
			t.Errorf("got %v", err)
		}
	}
}

func TestCallsThatAreTurnedAwayAreReported(t *testing.T) {
	reasons := make(chan string, 3)
	f := start(t, nil, func(s *Server) { s.turnedAway = func(err error) { reasons <- reasonOf(err).String() } })
	stranger, viewer := f.as("stranger"), f.as("viewer")
	must(viewer, viewer.GetCaller, &pb.GetCallerRequest{})
	_, _ = stranger.GetCaller(f.ctx, &pb.GetCallerRequest{})
	_, _ = viewer.sendAttached(&pb.OpenWorkflowRequest{})
	f.equal([]string{<-reasons, <-reasons}, denied.String(), unknown.String())
}
