package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/internal/port"
	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// A scale is how much the cluster goes through.
type scale struct {
	orders int
	// rounds is how often each kind of fault strikes.
	rounds int
	// ttl is that of the leases, and also the timeout of the guarded steps.
	ttl time.Duration
}

// The seed fixes the faults, their order and their lengths. What each one cuts off is up to the scheduler.
func TestClusterLeavesEveryEffectDoneOnceThroughItsFaults(t *testing.T) {
	t.Parallel()
	size := scale{orders: 60, rounds: 1, ttl: 5 * time.Second}
	if os.Getenv("STEPKEEP_LONG") == "1" {
		size = scale{orders: 1000, rounds: 5, ttl: 10 * time.Second}
	}
	c := startCluster(t, size, setting(t, "STEPKEEP_SEED", 1))
	schedule := drawSchedule(rand.New(rand.NewPCG(c.seed, 0)), size)
	c.note("seed %d, schedule %v", c.seed, schedule)

	random := rand.New(rand.NewPCG(c.seed, 1))
	for range c.workers {
		c.place(order{Standing: true}, random)
	}
	for i, f := range schedule {
		if f.calm {
			c.calmDown()
		}
		for range (size.orders - len(c.orders)) / (len(schedule) - i) {
			c.place(order{}, random)
		}
		c.pass(f.lead)
		c.strike(f)
	}
	c.mendAll()
	c.destination.locked(func() { c.destination.final = true })
	c.until("the end of every workflow", func() bool { return len(c.unfinished()) == 0 })
	for _, w := range c.workers { // so that no effect is still to come
		w.signal(syscall.SIGTERM)
		w.exits(0)
	}
	c.workers = nil

	counts := c.audit()
	for _, n := range c.nodes {
		wantText(t, c.verify(n), fmt.Sprintf("checked %d workflows", counts.workflows), "no damage")
	}
	t.Logf("seed %d, %d faults in %v: %v", c.seed, len(schedule), time.Since(c.began).Round(time.Second), counts)
}

// A cluster is three sidecars on one PostgreSQL, six workers, and a destination.
// Only the test's own goroutine changes it.
type cluster struct {
	scale
	t           *testing.T
	seed        uint64
	began       time.Time
	database    *pgtest.Server
	destination *destination
	nodes       []*node
	workers     []*clusterWorker
	// clients each begin with another sidecar.
	clients []*client.Client
	orders  []*placed

	// life ends the goroutines of people, who place and approve orders.
	life   context.Context
	people sync.WaitGroup

	wounds []wound
	// databaseDown is set from a crash until the restart.
	databaseDown bool
	// returns are the times at which the database was started after a long outage.
	returns  []time.Time
	absences []*absence

	diary, stories transcript
	logs           map[string]*transcript
}

// A node is a sidecar with its own link to the database.
type node struct {
	*sidecar
	name   string
	link   *pgtest.Link
	harmed bool
}

type clusterWorker struct {
	*process
	name   string
	addrs  []string
	harmed bool
}

func startCluster(t *testing.T, size scale, seed uint64) *cluster {
	t.Helper()
	c := &cluster{
		scale:       size,
		t:           t,
		seed:        seed,
		database:    pgtest.Start(t),
		destination: startDestination(t),
		logs:        map[string]*transcript{},
	}
	network := rand.New(rand.NewPCG(seed, 2))
	c.destination.locked(func() {
		c.destination.transit = func() time.Duration { return upTo(network, 200*time.Millisecond) }
	})
	url := c.database.NewURL() + "&connect_timeout=60" // or a busy machine could keep a sidecar from starting
	for i := range 3 {
		addr, release, err := port.Hold()
		check(t, err)
		t.Cleanup(release)
		link := c.database.Link(t)
		n := &node{
			sidecar: &sidecar{process: &process{t: t}, store: link.Through(url), addr: addr},
			name:    fmt.Sprint("sidecar-", i),
			link:    link,
		}
		c.nodes = append(c.nodes, n)
		c.serve(n)
	}
	c.began = time.Now()
	for i, preference := range [][]int{{0, 1, 2}, {1, 2, 0}, {2, 0, 1}, {0, 2, 1}, {1, 0, 2}, {2, 1, 0}} {
		w := &clusterWorker{name: fmt.Sprint("worker-", i)}
		for _, n := range preference {
			w.addrs = append(w.addrs, c.nodes[n].addr)
		}
		c.workers = append(c.workers, w)
		c.employ(w)
	}
	for i := range c.nodes {
		log := new(transcript)
		c.logs[fmt.Sprint("client-", i)] = log
		dialed, err := client.Dial(strings.Join(c.workers[i].addrs, ","), client.FirstContact(patience),
			client.Logger(slog.New(slog.NewTextHandler(log, nil))))
		check(t, err)
		c.clients = append(c.clients, dialed)
	}

	life, end := context.WithCancel(context.Background())
	c.life = life
	c.people.Go(c.approve)
	t.Cleanup(func() {
		end()
		c.people.Wait()
		for _, dialed := range c.clients {
			_ = dialed.Close() // it has no execution to lose
		}
		c.keepLogs()
	})
	return c
}

// serve starts a sidecar, or starts it again.
func (c *cluster) serve(n *node) {
	c.t.Helper()
	n.serve()
	c.logs[fmt.Sprintf("%s-pid-%d", n.name, n.cmd.Process.Pid)] = &n.stderr
}

// employ starts a worker, or starts it again.
func (c *cluster) employ(w *clusterWorker) {
	c.t.Helper()
	all := &sidecar{process: &process{t: c.t}, addr: strings.Join(w.addrs, ",")}
	w.process = world{all, c.destination}.start(shopWorker, c.ttl.String())
	w.says("serving")
	c.logs[fmt.Sprintf("%s-pid-%d", w.name, w.cmd.Process.Pid)] = &w.stderr
}

// verify returns what stepkeep verify finds through a sidecar, which may still be
// getting its database back.
func (c *cluster) verify(n *node) string {
	c.t.Helper()
	var p *process
	c.until("a verdict of verify through "+n.name, func() bool {
		p = n.cli("verify")
		p.await("verify to end", p.ended)
		c.note("verify through %s ended with %v: %q", n.name, p.cmd.ProcessState, p.stderr.String())
		return strings.Contains(p.output(), "damage") // some or none
	})
	return p.exits(0)
}

var moved = regexp.MustCompile(`moved to another Stepkeep sidecar addr=(\S+)`)

// nodeOf returns the sidecar that a worker last said that it uses.
func (c *cluster) nodeOf(w *clusterWorker) *node {
	addr := w.addrs[0]
	for _, move := range moved.FindAllStringSubmatch(w.stderr.String(), -1) {
		addr = move[1]
	}
	return c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.addr == addr })]
}

// until mends each fault when it is due, until a condition holds.
func (c *cluster) until(what string, holds func() bool) {
	c.t.Helper()
	held := poll.Schedule{Patience: patience, LongestPause: 10 * time.Millisecond}.Holds(func() bool {
		c.mendDue()
		if c.t.Failed() {
			c.t.FailNow()
		}
		if holds() {
			return true
		}
		for _, n := range c.nodes {
			if !n.harmed && n.ended() {
				c.t.Fatalf("%s has ended by itself, with %v", n.name, n.cmd.ProcessState)
			}
		}
		for _, w := range c.workers {
			if !w.harmed && w.ended() {
				c.t.Fatalf("%s has ended by itself, with %v", w.name, w.cmd.ProcessState)
			}
		}
		for _, p := range c.orders {
			if p.ended.Load() && p.err != nil {
				c.blame(p.id(), "%v", p.err)
			}
		}
		return false
	})
	if !held {
		stuck := c.unfinished()
		c.t.Errorf("gave up waiting for %s; the unfinished workflows are %v", what, stuck)
		for _, id := range stuck[:min(len(stuck), 3)] {
			c.blame(id, "it has not ended")
		}
		c.t.FailNow()
	}
}

func (c *cluster) pass(d time.Duration) {
	c.t.Helper()
	end := time.Now().Add(d)
	c.until("time to pass", func() bool { return time.Now().After(end) })
}

// note is safe in any goroutine.
func (c *cluster) note(format string, args ...any) {
	fmt.Fprintln(&c.diary, time.Now().Format(clockTime), fmt.Sprintf(format, args...))
}

const clockTime = "15:04:05.000"

// keepLogs writes every log where go test -artifacts keeps it, and shows their ends after a failure.
func (c *cluster) keepLogs() {
	texts := map[string]string{"postgres": c.database.Log()}
	for name, log := range c.logs {
		texts[name] = log.String()
	}
	if c.t.Failed() {
		c.t.Logf("what the test did:\n%s", &c.diary)
		for name, text := range texts {
			lines := strings.SplitAfter(text, "\n")
			c.t.Logf("the end of the log of %s:\n%s", name, strings.Join(lines[max(0, len(lines)-30):], ""))
		}
	}
	texts["test"], texts["workflows"] = c.diary.String(), c.stories.String()
	for name, text := range texts {
		check(c.t, os.WriteFile(filepath.Join(c.t.ArtifactDir(), name+".log"), []byte(text), 0o600))
	}
}
