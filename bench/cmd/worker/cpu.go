package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of the times in /proc/PID/stat.
const tick = 10 * time.Millisecond

// cpuTime is the CPU time that some processes and their descendants have used, including those that have ended.
func cpuTime(roots ...int) time.Duration {
	var total time.Duration
	for _, root := range roots {
		for _, pid := range family(root) {
			total += ownCPUTime(pid) + reapedCPUTime(pid)
		}
	}
	return total
}

// ownCPUTime reads the CPU clock of a process, which is far finer than a tick. It is 0 if the process has gone.
func ownCPUTime(pid int) time.Duration {
	// This is the ID that clock_getcpuclockid(3) returns.
	const schedulerClock = 2
	clock := int32(^pid<<3 | schedulerClock)

	var used unix.Timespec
	if err := unix.ClockGettime(clock, &used); err != nil {
		return 0
	}
	return time.Duration(used.Nano())
}

// reapedCPUTime is the time of the children that a process has waited for, such as PostgreSQL's closed connections.
// It is 0 if the process has gone.
func reapedCPUTime(pid int) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0
	}
	// The command's name is in parentheses and may hold spaces, so the fields are counted from its end.
	const cutime, cstime = 13, 14
	line := string(stat)
	fields := strings.Fields(line[strings.LastIndexByte(line, ')')+1:])
	ticks := must(strconv.Atoi(fields[cutime])) + must(strconv.Atoi(fields[cstime]))
	return time.Duration(ticks) * tick
}
