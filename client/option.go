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

// A WorkflowOption adjusts [Execute], [Client.Start], [StartChild] or [Register].
// Each refuses those that mean nothing to it.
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

// check refuses an option that the function does not take, rather than ignore it,
// and text that is not UTF-8, which cannot even be sent.
func (s *workflowSettings) check(function string, takes ...string) error {
	for _, option := range []struct {
		name  string
		given bool
	}{
		{"Name", s.named}, {"WorkflowInput", s.input != nil}, {"Label", s.labels != nil}, {"LeaseTTL", s.leaseTTL != nil},
		{"MaxCrashes", s.maxCrashes != 0}, {"NoWait", s.noWait}, {"ResumeFailed", s.resumeFailed}, {"UpgradeFrom", s.upgradeFrom != nil},
		{"StartAt", s.startAt != nil}, {"ChildID", s.childID != ""}, {"Detached", s.detached},
		{"Renamed", s.renamed != nil}, {"Removed", s.removed != nil},
	} {
		if option.given && !slices.Contains(takes, option.name) {
			return invalid("%s does not take the option %s; it takes %s", function, option.name, strings.Join(takes, ", "))
		}
	}
	return checked(cmp.Or(limit.Text("the workflow's name", s.name, limit.Name), limit.LabelSet(s.labels), limit.Versions(s.version, s.upgradeFrom),
		limit.Budgets(s.budgets), limit.Text("ChildID", s.childID, limit.WorkflowID), limit.CodeChanges(s.changes())))
}

// Version names the version of the workflow's code. A workflow that another version
// ran is refused with [ErrMismatch], and a worker is not offered it. Change it when
// a change to the code would not replay the steps that are recorded.
func Version(v string) WorkflowOption { return func(s *workflowSettings) { s.version = v } }

// UpgradeFrom lets this code take over workflows of older versions, which then
// have its [Version]. See [StartedVersion].
func UpgradeFrom(versions ...string) WorkflowOption {
	return func(s *workflowSettings) { s.upgradeFrom = append(s.upgradeFrom, versions...) }
}

// Name says what kind of work the workflow is. Its ID is bound to the name.
func Name(name string) WorkflowOption {
	return func(s *workflowSettings) {
		s.name = name
		s.named = true
	}
}

// WorkflowInput records what the workflow works on, and binds its ID to that:
// the same ID with another input gives [ErrConflict].
func WorkflowInput(v any) WorkflowOption { return func(s *workflowSettings) { s.input = &v } }

// Label adds a label to list the workflow by. Only its first execution sets labels.
func Label(key, value string) WorkflowOption {
	return func(s *workflowSettings) {
		if s.labels == nil {
			s.labels = map[string]string{}
		}
		s.labels[key] = value
	}
}

// LeaseTTL sets how long a frozen or cut-off owner keeps the workflow, from
// 100 ms to 24 hours. The default is 30 seconds. It does not limit a step: the
// SDK renews the lease.
func LeaseTTL(d time.Duration) WorkflowOption {
	return func(s *workflowSettings) { s.leaseTTL = durationpb.New(d) }
}

// MaxCrashes sets how many executions may die in a row with no new outcome, or
// in the same step, before the workflow parks. The default is 3, and the least is 1.
func MaxCrashes(n int) WorkflowOption {
	return func(s *workflowSettings) { s.maxCrashes = count(n) }
}

// NoWait returns [ErrBusy] if another execution owns the workflow, in place of
// waiting for its outcome.
func NoWait() WorkflowOption { return func(s *workflowSettings) { s.noWait = true } }

// ResumeFailed reopens the workflow if it is failed or parked. Recorded results
// are kept. The step whose error ended it runs again, unless another step began
// after that failure. It does not lift an operator's pause.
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
	// approval is the approval that comes before the body, or that is the wait.
	approval *approvalTerms
	review   *approvalTerms
}

// Input records a hash of what the step acts on, never v itself. Calls of one name are
// matched with their records by it, so goroutines can share that name. A replay with
// another input gives [ErrMismatch] and not a result that belongs to something else.
func Input(v any) StepOption { return func(s *stepSettings) { s.input = &v } }

// AtMostOnce guards a step: its intent is on disk before its body runs. If the
// body is cut off, the step is uncertain and the workflow parks with
// [ErrUncertain] until an operator resolves it.
func AtMostOnce() StepOption { return func(s *stepSettings) { s.guarded = true } }

// Reconcile guards a step as [AtMostOnce] does, and says how to ask the
// destination about an attempt that was cut off or returned an error. If it
// happened, result is recorded. If it did not, the step may run again. If ask
// returns an error, the step is uncertain.
//
// T is the step's result type; with [Do] it is any type. [Step] gives ask the
// idempotency key to look up.
func Reconcile[T any](ask func(ctx context.Context) (result T, happened bool, err error)) StepOption {
	r := &reconciler{reflect.TypeFor[T](), func(ctx context.Context) (outcome, bool, error) {
		result, happened, err := ask(ctx)
		if err != nil || !happened {
			return outcome{}, false, err
		}
		return resultOf(result), true, nil
	}}
	return func(s *stepSettings) {
		s.guarded = true
		s.reconcile = r
	}
}

type reconciler struct {
	result reflect.Type
	ask    func(context.Context) (o outcome, happened bool, err error)
}

// Timeout limits each attempt, through its context. A plain step then fails with
// [ErrTimeout], and a guarded one is uncertain unless [Reconcile] settles it. If
// the owner of a guarded attempt dies, it is not reconciled before d is up, and
// the step waits for that even if its own context is done.
func Timeout(d time.Duration) StepOption { return func(s *stepSettings) { s.timeout = d } }

// A RetryPolicy bounds and spaces the attempts of a failing step. Zero fields
// have their defaults.
type RetryPolicy struct {
	// MaxAttempts is how many attempts may fail. The default is 3.
	MaxAttempts int
	// InitialDelay follows the first failure. The default is 500 ms.
	InitialDelay time.Duration
	// Multiplier, at least 1, grows the delay after each failure. The default is 2.
	Multiplier float64
	// MaxDelay caps the delay. The default is a minute, or InitialDelay if that is more.
	MaxDelay time.Duration
}

// Retry runs a step again after an error. The count and the time of the next
// attempt survive restarts. See also [Permanent], [RetryAfter] and [NotDone].
func Retry(policy RetryPolicy) StepOption { return func(s *stepSettings) { s.retry = &policy } }

const century = 100 * 365 * 24 * time.Hour

func (p *RetryPolicy) valid() bool {
	return p == nil || p.MaxAttempts >= 0 && min(p.InitialDelay, p.MaxDelay) >= 0 && max(p.InitialDelay, p.MaxDelay) <= century &&
		(p.Multiplier == 0 || p.Multiplier >= 1 && !math.IsInf(p.Multiplier, 0))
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

func count(n int) uint32 { return uint32(min(max(n, 1), math.MaxInt32)) }
