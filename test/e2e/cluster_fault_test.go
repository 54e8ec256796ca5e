package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
)

// A fault is one entry of the schedule.
type fault struct {
	name string
	// step is the one that it strikes in, between the effect and its record.
	step string
	harm func(*cluster, target) wound
	// length is how long it lasts at least.
	length time.Duration
	// lead is how long before it its share of the orders is placed.
	lead time.Duration
	// calm has it wait until all is well, and every sidecar lets leases expire again.
	calm bool
}

func (f fault) String() string {
	return fmt.Sprintf("(%s in %s for %v)", f.name, f.step, f.length.Round(time.Millisecond))
}

// drawSchedule has every kind of fault once in each round. Faults overlap.
func drawSchedule(random *rand.Rand, size scale) (schedule []fault) {
	const failover = 2500 * time.Millisecond
	for round := range size.rounds {
		// Those that strike a worker come first, as no lease expires for a TTL after most of the others.
		workers := []fault{
			{name: "worker killed", step: "charge", harm: (*cluster).killWorker},
			{name: "worker frozen", step: "pay", harm: (*cluster).freezeWorker},
		}
		if round%2 == 1 {
			workers[0].step, workers[1].step = workers[1].step, workers[0].step
		}
		others := []fault{
			{name: "sidecar killed", harm: (*cluster).killSidecar},
			{name: "sidecar frozen", harm: (*cluster).freezeSidecar, length: failover},
			{name: "sidecar frozen past the TTL", harm: (*cluster).freezeSidecar, length: size.ttl},
			{name: "link cut", harm: breakLink(pgtest.Cut)},
			{name: "link stalled", harm: breakLink(pgtest.Stalled)},
			{name: "database restarted", harm: crashDatabase(false)},
			{name: "database down past the TTL", harm: crashDatabase(true), length: size.ttl},
		}
		random.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
		for i := range others {
			others[i].step, others[i].calm = []string{"charge", "pay"}[random.IntN(2)], round > 0 && random.IntN(3) == 0
		}
		for _, f := range slices.Concat(workers, others) {
			f.length += upTo(random, size.ttl/5)
			f.lead = 200*time.Millisecond + upTo(random, size.ttl/10)
			schedule = append(schedule, f)
		}
	}
	return schedule
}

// A target is an effect whose answer the destination is holding back, so that its step
// is surely under way.
type target struct {
	effect
	worker *clusterWorker
	node   *node
	// answer lets the step go on.
	answer func()
}

// A wound is a fault that has struck and is still to be mended.
type wound struct {
	name string
	due  time.Time
	// felt reports whether the cluster has done what the fault calls for. The fault
	// lasts until then, so no check depends on the machine's speed.
	felt func() bool
	mend func()
}

// aim waits until a worker that is well has an effect of the step, through a sidecar that is well.
func (c *cluster) aim(step string) target {
	c.t.Helper()
	c.until("two sidecars and the database to be well", func() bool {
		return !c.databaseDown && len(slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.harmed })) >= 2
	})
	for {
		caught, release := make(chan effect, 1), make(chan struct{})
		armed := true
		c.destination.locked(func() {
			c.destination.release, c.destination.holds = release, func(e effect) bool {
				if !armed || !strings.HasPrefix(e.ID, step) {
					return false
				}
				armed = false
				caught <- e
				return true
			}
		})
		c.until("an effect of step "+step, func() bool { return len(caught) > 0 })
		at := target{effect: <-caught, answer: func() { close(release) }}
		for _, w := range c.workers {
			if w.cmd.Process.Pid == at.Process && !w.harmed && !c.nodeOf(w).harmed {
				at.worker, at.node = w, c.nodeOf(w)
				return at
			}
		}
		at.answer()
	}
}

func (c *cluster) strike(f fault) {
	c.t.Helper()
	at := c.aim(f.step)
	name := fmt.Sprintf("%s (%s of %s, on %s through %s at %s)", f.name, at.ID, at.Workflow, at.worker.name, at.node.name, at.node.addr)
	c.note("%s", name)
	w := f.harm(c, at)
	w.name, w.due = name, time.Now().Add(f.length)
	c.wounds = append(c.wounds, w)
}

func (c *cluster) mendDue() {
	c.t.Helper()
	c.wounds = slices.DeleteFunc(c.wounds, func(w wound) bool {
		if time.Now().Before(w.due) || !w.felt() {
			return false
		}
		w.mend()
		c.note("mended: %s", w.name)
		return true
	})
}

func (c *cluster) mendAll() {
	c.t.Helper()
	c.until("every fault to be felt", func() bool { return len(c.wounds) == 0 })
}

func (c *cluster) calmDown() {
	c.t.Helper()
	c.mendAll()
	c.pass(c.ttl)
}

// harmSidecar is for a sidecar that has just been made useless. Its worker has to leave it.
func (c *cluster) harmSidecar(at target, mend func()) wound {
	at.node.harmed = true
	at.answer()
	process := at.worker.process
	return wound{
		felt: func() bool { return at.worker.harmed || at.worker.process != process || c.nodeOf(at.worker) != at.node },
		mend: func() {
			mend()
			at.node.harmed = false
		},
	}
}

func (c *cluster) killSidecar(at target) wound {
	at.node.kill()
	w := c.harmSidecar(at, func() { c.serve(at.node) })
	left := w.felt
	w.felt = func() bool { return left() && !c.databaseDown } // a sidecar does not start without it
	return w
}

func (c *cluster) freezeSidecar(at target) wound {
	at.node.signal(syscall.SIGSTOP)
	return c.harmSidecar(at, func() { at.node.signal(syscall.SIGCONT) })
}

func breakLink(how pgtest.Fault) func(*cluster, target) wound {
	return func(c *cluster, at target) wound {
		at.node.link.Set(how)
		return c.harmSidecar(at, func() { at.node.link.Set(pgtest.None) })
	}
}

func crashDatabase(long bool) func(*cluster, target) wound {
	return func(c *cluster, at target) wound {
		c.database.Crash()
		c.databaseDown = true
		at.answer()
		return wound{felt: func() bool { return true }, mend: func() {
			if long {
				c.returns = append(c.returns, time.Now())
			}
			c.database.Restart(c.t)
			c.databaseDown = false
		}}
	}
}

// An absence is a time in which a worker was dead or frozen.
type absence struct {
	process  int
	from, to time.Time
}

func (c *cluster) harmWorker(at target) *absence {
	at.worker.harmed = true
	a := &absence{process: at.Process, from: time.Now()}
	c.absences = append(c.absences, a)
	return a
}

// wasAbsent reports whether a worker was dead or frozen at some time between two.
func (c *cluster) wasAbsent(process int, from, to time.Time) bool {
	return slices.ContainsFunc(c.absences, func(a *absence) bool {
		return a.process == process && a.from.Before(to) && (a.to.IsZero() || a.to.After(from))
	})
}

func (c *cluster) killWorker(at target) wound {
	c.harmWorker(at)
	at.worker.kill()
	at.answer()
	return wound{felt: func() bool { return true }, mend: func() {
		c.employ(at.worker)
		at.worker.harmed = false
	}}
}

// freezeWorker wakes the worker, and gives it its answer, once another has gone on with its workflow.
func (c *cluster) freezeWorker(at target) wound {
	away := c.harmWorker(at)
	at.worker.signal(syscall.SIGSTOP)
	return wound{
		felt: func() bool {
			return slices.ContainsFunc(c.destination.all(), func(e effect) bool {
				return e.Workflow == at.Workflow && e.Time.After(at.Time)
			})
		},
		mend: func() {
			at.worker.signal(syscall.SIGCONT)
			at.answer()
			at.worker.harmed, away.to = false, time.Now()
		},
	}
}
