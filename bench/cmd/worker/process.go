package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// child returns a command that does not outlive the worker.
func child(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// threadFiles returns the named file of each thread of a process.
func threadFiles(pid int, name string) []string {
	return must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/%s", pid, name)))
}

// family lists pid and its descendants, or nothing for pid 0.
func family(pid int) []int {
	if pid == 0 {
		return nil
	}
	pids := []int{pid}
	for _, file := range threadFiles(pid, "children") {
		children, _ := os.ReadFile(file) // the thread may have ended
		for c := range strings.FieldsSeq(string(children)) {
			pids = append(pids, family(must(strconv.Atoi(c)))...)
		}
	}
	return pids
}

// procField returns what follows "name:" in a file under /proc, or "" if the
// file has gone with its process.
func procField(file, name string) string {
	content, _ := os.ReadFile(file)
	for line := range strings.Lines(string(content)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// megabytes sums a size in /proc/PID/file over processes.
func megabytes(file, name string, pids ...int) float64 {
	var kib int
	for _, pid := range pids {
		if value := procField(fmt.Sprintf("/proc/%d/%s", pid, file), name); value != "" {
			kib += must(strconv.Atoi(strings.TrimSuffix(value, " kB")))
		}
	}
	if kib == 0 {
		fail("none of the processes %v has %s in its %s; has the server ended?", pids, name, file)
	}
	return float64(kib) * 1024 / 1e6
}

// withMemory adds memory use to r. For a server of many processes, the sum of
// RSS counts shared pages many times, and PSS counts them once.
func withMemory(r result) result { return withMemoryOf(os.Getpid(), r) }

// withMemoryOf is withMemory for a worker that may be another process.
func withMemoryOf(workerPID int, r result) result {
	if server := family(*serverPID); server != nil {
		r["server_rss_mb"] = megabytes("smaps_rollup", "Rss", server...)
		r["server_pss_mb"] = megabytes("smaps_rollup", "Pss", server...)
	}
	r["worker_rss_mb"] = megabytes("smaps_rollup", "Rss", workerPID)
	return r
}
