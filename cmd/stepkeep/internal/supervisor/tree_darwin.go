package supervisor

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const adoptsOrphans = false

// zombie is SZOMB in sys/proc.h.
const zombie = 5

func executable() (string, error) { return os.Executable() }

// bindDescendants does nothing, since macOS has no way to.
func bindDescendants(*syscall.SysProcAttr) {}

func processes() (all []process) {
	table, _ := unix.SysctlKinfoProcSlice("kern.proc.all") // The next scan tries again.
	for _, row := range table {
		if row.Proc.P_stat != zombie {
			all = append(all, process{
				identity:         identity{pid: int(row.Proc.P_pid), start: row.Proc.P_starttime.Nano()},
				parent:           int(row.Eproc.Ppid),
				group:            int(row.Eproc.Pgid),
				ignoresInterrupt: row.Proc.P_sigignore&(1<<(syscall.SIGINT-1)) != 0,
			})
		}
	}
	return all
}
