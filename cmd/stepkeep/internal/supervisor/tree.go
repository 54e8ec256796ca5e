//go:build linux || darwin

package supervisor

import (
	"os"
	"syscall"
)

// An identity tells a process from a later one with the same ID.
type identity struct {
	pid   int
	start int64
}

// A process is a row of the system's table of live processes.
type process struct {
	identity
	parent, group    int
	ignoresInterrupt bool
}

// A tree finds the supervisor's descendants. It remembers them between scans, since on some
// systems an orphan becomes a child of init.
type tree struct{ known map[identity]bool }

// descendants returns the descendants that this user can signal, parents first. It leaves out the process except.
func (t *tree) descendants(except int) (found []process) {
	children := map[int][]process{}
	var queue []process
	for _, p := range processes() {
		children[p.parent] = append(children[p.parent], p)
		isKnownOrphan := p.parent == 1 && t.known[p.identity]
		if p.parent == os.Getpid() || isKnownOrphan {
			queue = append(queue, p)
		}
	}
	t.known = map[identity]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		if t.known[p.identity] || p.pid == except {
			continue
		}
		t.known[p.identity] = true
		queue = append(queue, children[p.pid]...)
		if syscall.Kill(p.pid, 0) == nil {
			found = append(found, p)
		}
	}
	return found
}
