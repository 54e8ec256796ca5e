package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestMigrationPrintsWhatTheReadmeShows(t *testing.T) {
	t.Parallel()
	wantInReadme(t, "A worker migrates", example(t, "migration").exits(0))
}

func TestMigrationLeavesTheDecisionToTheCommandThatItPrints(t *testing.T) {
	for decision, want := range map[string]struct {
		status int
		says   string
	}{"approve": {0, "has each of them once"}, "deny": {1, "denied by"}} {
		t.Run(decision, func(t *testing.T) {
			t.Parallel()
			migration := example(t, "migration", "-manual")
			migration.says("stepkeep deny")
			run := func(verb string) string {
				line := regexp.MustCompile(`stepkeep (` + verb + ` .*)\n`).FindStringSubmatch(migration.output())[1]
				return start(t, command(nil, binary(t, "cmd/stepkeep"), strings.Fields(line)...)).exits(0)
			}
			migration.await("its progress", func() bool { return strings.Contains(run("status"), "300") })
			run(decision)
			migration.exits(want.status)
			wantText(t, migration.output(), want.says)
			wantEqual(t, "whether the batch was written", strings.Contains(migration.output(), "rows-301-400: written"),
				decision == "approve")
		})
	}
}

func TestMigrationCleansUpWhenInterruptedAndRefusesABadURL(t *testing.T) {
	t.Parallel()
	migration := example(t, "migration", "-manual")
	migration.says("stepkeep deny")
	migration.signal(syscall.SIGINT)
	migration.fails(1, "interrupt")
	example(t, "migration", "-worker", "localhost:8080").fails(1, "must start with http://")
}

// A fate is what becomes of a write whose worker is about to be killed.
type fate int

const (
	lost fate = iota
	written
	writtenLate // after the worker's death, unless its deadline passes first
	fates
)

// A warehouse is a destination for the migration that removes no duplicates. It
// answers a set number of requests, and leaves the rest for a kill to cut off.
type warehouse struct {
	mu        sync.Mutex
	random    *rand.Rand
	answers   int // that it will still give
	cutOff    int // requests that it has left unanswered since answers was set
	fate      fate
	batches   map[string]bool
	writes    map[int]int // by row ID
	approved  map[int]bool
	throttled map[string]bool
	// unapproved has the high-value rows that were written before a yes.
	unapproved []int
	counts     map[string]int // by method and status
}

type migratedRow struct{ ID, Cents int }

func (h *warehouse) locked(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

func (h *warehouse) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var rows []migratedRow
	if r.Method == http.MethodPost && json.NewDecoder(r.Body).Decode(&rows) != nil {
		return // the worker died while sending it
	}
	var answered bool
	var end fate
	var delay time.Duration
	h.locked(func() {
		answered, end = h.answers > 0, h.fate
		if answered {
			h.answers--
			w.WriteHeader(h.serve(w.Header(), r, rows))
			return
		}
		h.cutOff++
		delay = time.Duration(h.random.Int64N(int64(1200 * time.Millisecond)))
		if end == written {
			h.serve(http.Header{}, r, rows)
		}
	})
	if answered {
		return
	}
	<-r.Context().Done()
	if end == writtenLate {
		time.Sleep(delay)
		h.locked(func() { h.serve(http.Header{}, r, rows) })
	}
}

func (h *warehouse) serve(header http.Header, r *http.Request, rows []migratedRow) (status int) {
	defer func() { h.counts[fmt.Sprint(r.Method, " ", status)]++ }()
	batch, now := r.URL.Path, time.Now()
	deadline, _ := time.Parse(time.RFC3339Nano, r.Header.Get("Write-Deadline"))
	switch {
	case r.Method == http.MethodGet && h.batches[batch]:
		return http.StatusOK
	case r.Method == http.MethodGet:
		return http.StatusNotFound
	case now.After(deadline):
		return http.StatusRequestTimeout
	case len(h.batches)%16 == 3 && !h.throttled[batch]:
		h.throttled[batch] = true
		header.Set("Retry-After", "1")
		return http.StatusTooManyRequests
	}
	h.batches[batch] = true
	for _, row := range rows {
		h.writes[row.ID]++
		if row.Cents >= 1_000_000 && !h.approved[row.ID] {
			h.unapproved = append(h.unapproved, row.ID)
		}
	}
	return http.StatusCreated
}

// approve says yes to whatever is pending.
func (h *warehouse) approve(t *testing.T, operator pb.OperatorServiceClient) {
	t.Helper()
	pending, err := operator.ListApprovals(t.Context(), &pb.ListApprovalsRequest{})
	check(t, err)
	for _, approval := range pending.GetApprovals() {
		asked, err := operator.GetApproval(t.Context(), &pb.GetApprovalRequest{ApprovalId: approval.GetApprovalId()})
		check(t, err)
		var rows []migratedRow
		check(t, json.Unmarshal([]byte(asked.GetAction().GetJson()), &rows))
		for _, row := range rows {
			h.locked(func() { h.approved[row.ID] = true })
		}
		_, err = operator.DecideApproval(t.Context(), &pb.DecideApprovalRequest{
			ApprovalId: approval.GetApprovalId(),
			Decision:   pb.Decision_DECISION_APPROVE,
		})
		check(t, err)
	}
}

// The seed fixes how far each worker gets, and what becomes of its last request.
func TestMigrationKilledAtRandomWritesEveryRowOnce(t *testing.T) {
	t.Parallel()
	const mostAnswers = 4
	kills, seed := int(setting(t, "STEPKEEP_KILLS", 12)), setting(t, "STEPKEEP_SEED", 1)
	rows := 100*(mostAnswers+1)*(kills+1) + 50 // so that the work outlasts the kills
	random := rand.New(rand.NewPCG(seed, 0))
	h := &warehouse{
		random: rand.New(rand.NewPCG(seed, 1)), batches: map[string]bool{}, throttled: map[string]bool{},
		writes: map[int]int{}, approved: map[int]bool{}, counts: map[string]int{},
	}
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	s := startSidecar(t)
	c, err := client.Dial(s.addr)
	check(t, err)
	defer c.Close()
	operator := pb.NewOperatorServiceClient(c.Conn())
	check(t, c.Start(t.Context(), "migrate", workflowID, map[string]int{"rows": rows}))

	// work starts a worker, and approves for it until stop holds or the workflow is over.
	work := func(answers int, end fate, stop func() bool) *process {
		h.locked(func() { h.answers, h.cutOff, h.fate = answers, 0, end })
		worker := start(t, command(s.env(), binary(t, "examples/migration"), "-worker", server.URL))
		worker.await("its point to stop", func() (there bool) {
			h.approve(t, operator)
			status, err := operator.GetWorkflow(t.Context(), &pb.GetWorkflowRequest{WorkflowId: workflowID})
			check(t, err)
			h.locked(func() { there = stop() })
			return there || isOver(status.GetWorkflow())
		})
		return worker
	}
	work(0, written, func() bool { return h.cutOff > 0 }).kill() // the worst point, whatever the seed
	for range kills - 1 {
		answers, end := random.IntN(mostAnswers+1), fate(random.IntN(int(fates)))
		if random.IntN(3) > 0 {
			work(answers, end, func() bool { return h.cutOff > 0 }).kill()
			continue
		}
		// Between requests: while it starts, reads, records or waits for approval.
		worker := work(answers, end, func() bool { return h.answers == 0 })
		time.Sleep(time.Duration(random.Int64N(int64(5 * time.Millisecond))))
		worker.kill()
	}
	last := work(math.MaxInt, lost, func() bool { return false })
	last.signal(syscall.SIGTERM)
	last.exits(0)
	server.Close() // which waits for the late writes

	end := s.settles(workflowID, completed)
	wantEqual(t, "the result", end.GetResult().GetJson(), fmt.Sprint(rows))
	wantEqual(t, "the progress", end.GetWorkflow().GetProgress().GetDone(), uint64(rows))
	once := map[int]int{}
	for id := range rows {
		once[id+1] = 1
	}
	wantEqual(t, "writes of each row", h.writes, once)
	wantEqual(t, "high-value rows written with no approval", h.unapproved, nil)
	wantEqual(t, "approved rows", len(h.approved), rows/350)
	wantText(t, s.stepkeep("verify"), "no damage")
	t.Logf("seed %d, %d kills, %d crashes: %v", seed, kills, end.GetWorkflow().GetCrashes(), h.counts)
	if h.counts["GET 200"] == 0 || h.counts["GET 404"] == 0 || h.counts["POST 429"] == 0 {
		t.Error("the run lacks a lookup that finds its batch, one that does not, or a 429")
	}
}
