package supervisor

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const adoptsOrphans = true

// executable works even if an upgrade has replaced the file.
func executable() (string, error) { return "/proc/self/exe", nil }

// bindDescendants makes the supervisor the parent of every orphaned descendant, even a daemon.
// It also has the command killed if the supervisor is.
func bindDescendants(command *syscall.SysProcAttr) {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // It cannot fail since Linux 3.4.
	command.Pdeathsig = syscall.SIGKILL
}

func processes() (all []process) {
	entries, _ := os.ReadDir("/proc") // The supervisor was started through it.
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if p, alive := readProcess(pid); alive {
			all = append(all, p)
		}
	}
	return all
}

func readProcess(pid int) (p process, alive bool) {
	// These are the numbers of the fields in proc_pid_stat(5).
	const state, parent, group, threads, start, ignored = 3, 4, 5, 20, 22, 33
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat") // It may have ended.
	// The second field is the name, in parentheses, which may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= ignored-state {
		return p, false
	}
	number := func(field int) int64 {
		n, _ := strconv.ParseInt(fields[field-state], 10, 64)
		return n
	}
	p = process{
		identity:         identity{pid: pid, start: number(start)},
		parent:           int(number(parent)),
		group:            int(number(group)),
		ignoresInterrupt: number(ignored)&(1<<(syscall.SIGINT-1)) != 0,
	}
	// A process whose main thread has exited shows as a zombie while its other threads run.
	return p, fields[0] != "Z" || number(threads) > 1
}
