package client

import (
	"cmp"
	"context"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stepkeep/stepkeep/client/internal/modelcall"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// A WorkflowOption adjusts [Execute], [Client.Start], [StartChild] or [Register]. Each of those
// returns [ErrInvalid] for an option that it does not take.
type WorkflowOption func(*workflowSettings)

type workflowSettings struct {
	name         string
	named        bool
	input        *any
	labels       map[string]string
	leaseTTL     *durationpb.Duration
	maxCrashes   uint32
	noWait       bool
	resumeFailed bool
	version      string
	upgradeFrom  []string
	budgets      map[string]float64
	startAt      *timestamppb.Timestamp
	childID      string
	detached     bool
	renamed      []*pb.Rename
	removed      []string
}

func newWorkflowSettings(opts []WorkflowOption) *workflowSettings {
	s := &workflowSettings{}
	for _, opt := range opts {
		opt(s)
	}
	return s
}

// check refuses an option that the named function does not take. It also refuses text that is over
// a limit, or is not UTF-8 and so could not even be sent.
func (s *workflowSettings) check(function string, takes ...string) error {
	options := []struct {
		name  string
		given bool
	}{
		{"Name", s.named},
		{"WorkflowInput", s.input != nil},
		{"Label", s.labels != nil},
		{"LeaseTTL", s.leaseTTL != nil},
		{"MaxCrashes", s.maxCrashes != 0},
		{"NoWait", s.noWait},
		{"ResumeFailed", s.resumeFailed},
		{"UpgradeFrom", s.upgradeFrom != nil},
		{"StartAt", s.startAt != nil},
		{"ChildID", s.childID != ""},
		{"Detached", s.detached},
		{"Renamed", s.renamed != nil},
		{"Removed", s.removed != nil},
	}
	for _, option := range options {
		if option.given && !slices.Contains(takes, option.name) {
			return invalid("%s does not take the option %s; it takes %s", function, option.name, strings.Join(takes, ", "))
		}
	}
	return checked(cmp.Or(
		limit.Text("the workflow's name", s.name, limit.Name),
		limit.LabelSet(s.labels),
		limit.Versions(s.version, s.upgradeFrom),
		limit.Budgets(s.budgets),
		limit.Text("ChildID", s.childID, limit.WorkflowID),
		limit.CodeChanges(s.changes()),
	))
}

// Version names the version of the workflow's code. Change it when the new code would not replay
// the steps that the old code recorded.
//
// [Execute] refuses a workflow that another version ran, with [ErrMismatch]. A worker is not
// offered such a workflow.
func Version(v string) WorkflowOption { return func(s *workflowSettings) { s.version = v } }

// UpgradeFrom lets this code take over the workflows of the given versions. Those workflows then
// have this code's [Version]. See also [StartedVersion].
func UpgradeFrom(versions ...string) WorkflowOption {
	return func(s *workflowSettings) { s.upgradeFrom = append(s.upgradeFrom, versions...) }
}

// Name says what kind of work the workflow does. The workflow's ID is bound to the name: the same
// ID with another name gives [ErrConflict].
func Name(name string) WorkflowOption {
	return func(s *workflowSettings) {
		s.name = name
		s.named = true
	}
}

// WorkflowInput records what the workflow works on. The workflow's ID is bound to the input: the
// same ID with another input gives [ErrConflict].
func WorkflowInput(v any) WorkflowOption { return func(s *workflowSettings) { s.input = &v } }

// Label adds a label by which operators can list the workflow. Only the workflow's first execution
// sets labels.
func Label(key, value string) WorkflowOption {
	return func(s *workflowSettings) {
		if s.labels == nil {
			s.labels = map[string]string{}
		}
		s.labels[key] = value
	}
}

// LeaseTTL sets how long an owner that is frozen or unreachable keeps the workflow. It can be from
// 100 ms to 24 hours, and the default is 30 seconds. It does not limit how long a step takes, since
// the SDK renews the lease.
func LeaseTTL(d time.Duration) WorkflowOption {
	return func(s *workflowSettings) { s.leaseTTL = durationpb.New(d) }
}

// MaxCrashes sets how many crashes park the workflow. It counts executions that die in a row with
// no new outcome, or that die in the same step. The default is 3, and the least is 1.
func MaxCrashes(n int) WorkflowOption {
	return func(s *workflowSettings) { s.maxCrashes = count(n) }
}

// NoWait makes [Execute] return [ErrBusy] if another execution owns the workflow. By default
// Execute waits for that execution's outcome.
func NoWait() WorkflowOption { return func(s *workflowSettings) { s.noWait = true } }

// ResumeFailed reopens the workflow if it has failed or is parked. Recorded results are kept. The
// step whose error ended the workflow runs again, unless another step began after that failure.
// ResumeFailed does not lift an operator's pause.
func ResumeFailed() WorkflowOption { return func(s *workflowSettings) { s.resumeFailed = true } }

// A StepOption adjusts [Run] or [Do].
type StepOption func(*stepSettings)

type stepSettings struct {
	input     *any
	guarded   bool
	retry     *RetryPolicy
	timeout   time.Duration
	reconcile *reconciler
	wait      *wait
	inspect   bool
	// fansOut is set for a Map or a Race, whose input does not tell one call from another.
	fansOut bool
	// interchangeable is set if it does not matter which call of the name gets which outcome.
	interchangeable bool
	// modelCall is set for one try of a request that a library may repeat.
	modelCall *modelcall.Try
	// builtin is set if the body is this package's own.
	builtin bool
	// approval is the approval that must come before the body. In a wait, it is what the step waits
	// for.
	approval *approvalTerms
	review   *approvalTerms
}

// Input tells Stepkeep what the step acts on. Only a hash of v is recorded.
//
// A replay matches the calls of one name with their records by their inputs, so goroutines can
// share that name. A replay with another input gives [ErrMismatch]. It never gets a result that
// belongs to another input.
func Input(v any) StepOption { return func(s *stepSettings) { s.input = &v } }

// AtMostOnce guards a step, so that its body never runs again while an earlier attempt may have had
// its effect. The intent to run the body is on disk before the body starts.
//
// The step is uncertain if the process dies inside the body, if the body is cut off or times out,
// or if its error says that it canceled a call of its own. The workflow then parks with
// [ErrUncertain] until an operator resolves the step.
//
// Any other error is recorded as the step's failure. It is retried only if it is marked with
// [NotDone].
func AtMostOnce() StepOption { return func(s *stepSettings) { s.guarded = true } }

// Reconcile guards a step as [AtMostOnce] does, and gives a way to ask the destination whether an
// attempt had its effect. Stepkeep calls ask about an attempt that is uncertain, or that returned
// an error not marked with [NotDone]. Inside ask, [Step] gives the idempotency key to look up.
//
// If ask says that the effect happened, its result is recorded as the step's. If it did not happen,
// the step may run again. If ask returns an error, the step is uncertain.
//
// T is the step's result type. With [Do] it may be any type.
func Reconcile[T any](ask func(ctx context.Context) (result T, happened bool, err error)) StepOption {
	r := &reconciler{result: reflect.TypeFor[T]()}
	r.ask = func(ctx context.Context) (outcome, bool, error) {
		result, happened, err := ask(ctx)
		if err != nil || !happened {
			return outcome{}, false, err
		}
		return resultOf(result), true, nil
	}
	return func(s *stepSettings) {
		s.guarded = true
		s.reconcile = r
	}
}

type reconciler struct {
	result reflect.Type
	ask    func(context.Context) (o outcome, happened bool, err error)
}

// Timeout gives the context of each attempt a deadline of d. A plain step that fails after that
// deadline has an error that matches [ErrTimeout]. A guarded step is then uncertain, unless
// [Reconcile] resolves it.
//
// If the owner of a guarded attempt dies, its request may still be in flight. The next owner
// therefore waits until d is up before it asks the destination. It waits even if the step's own
// context is done.
func Timeout(d time.Duration) StepOption { return func(s *stepSettings) { s.timeout = d } }

// A RetryPolicy bounds and spaces the attempts of a failing step. Zero fields
// have their defaults.
type RetryPolicy struct {
	// MaxAttempts is how many attempts may fail. The default is 3.
	MaxAttempts int
	// InitialDelay follows the first failure. The default is 500 ms.
	InitialDelay time.Duration
	// Multiplier, at least 1, grows the delay after each failure. The default is 2.
	// Unless it is 1, jitter shortens each delay by up to a fifth.
	Multiplier float64
	// MaxDelay caps the delay. The default is a minute, or InitialDelay if that is more.
	MaxDelay time.Duration
}

// Retry runs a step again after an error. The count and the time of the next
// attempt survive restarts. See also [Permanent], [RetryAfter] and [NotDone].
func Retry(policy RetryPolicy) StepOption { return func(s *stepSettings) { s.retry = &policy } }

const century = 100 * 365 * 24 * time.Hour

func (p *RetryPolicy) valid() bool {
	if p == nil {
		return true
	}
	validDelays := min(p.InitialDelay, p.MaxDelay) >= 0 && max(p.InitialDelay, p.MaxDelay) <= century
	validMultiplier := p.Multiplier == 0 || p.Multiplier >= 1 && !math.IsInf(p.Multiplier, 0)
	return p.MaxAttempts >= 0 && validDelays && validMultiplier
}

// after returns the policy that holds after an error with these marks.
func (p *RetryPolicy) after(m markedError) *pb.RetryPolicy {
	if p == nil || m.permanent {
		return nil
	}
	first := cmp.Or(p.InitialDelay, 500*time.Millisecond)
	most := cmp.Or(p.MaxDelay, max(first, time.Minute))
	multiplier := p.Multiplier
	if m.delay != nil {
		first = min(*m.delay, 10*365*24*time.Hour)
		most = 0
		multiplier = 1
	}
	return &pb.RetryPolicy{
		MaxAttempts:  count(cmp.Or(p.MaxAttempts, 3)),
		InitialDelay: durationpb.New(first),
		MaxDelay:     durationpb.New(most),
		Multiplier:   multiplier,
	}
}

// count converts an option's number for the API, in which 0 would mean the default.
func count(n int) uint32 { return uint32(min(max(n, 1), math.MaxInt32)) }
