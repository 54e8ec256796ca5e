package pipeline

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func pipeName(f *os.File) string {
	info, err := f.Stat()
	if err != nil {
		return ""
	}
	return nameOf(info)
}

func nameOf(info os.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprint(stat.Dev, ":", stat.Ino)
}

// upstreamPipes returns standard input, the pipes that its writers read, and so on.
func upstreamPipes() []string {
	// A pipe that this step writes to is never upstream of it, whoever else uses that pipe.
	downstream := []string{pipeName(os.Stdout), pipeName(os.Stderr)}
	processes := pipeUsers()
	pipes := []string{pipeName(os.Stdin)}
	for i := 0; i < len(pipes); i++ {
		for _, p := range processes {
			if !slices.Contains(p.writes, pipes[i]) {
				continue
			}
			for _, pipe := range p.reads {
				if !slices.Contains(pipes, pipe) && !slices.Contains(downstream, pipe) {
					pipes = append(pipes, pipe)
				}
			}
		}
	}
	return pipes
}

// A pipeUser is a process with the pipes that it has open.
type pipeUser struct{ reads, writes []string }

// pipeUsers returns the processes of this session, in which a shell starts all of a pipeline. It
// leaves out this process's ancestors, so that a program which feeds and reads two steps does
// not put either upstream of the other.
func pipeUsers() (users []pipeUser) {
	session, _ := unix.Getsid(0)
	excluded := ancestors()
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || slices.Contains(excluded, pid) {
			continue
		}
		if theirs, err := unix.Getsid(pid); err == nil && theirs == session {
			users = append(users, pipesIn(filepath.Join("/proc", entry.Name(), "fd")))
		}
	}
	return users
}

func ancestors() (pids []int) {
	for pid := os.Getppid(); pid > 0 && !slices.Contains(pids, pid); {
		pids = append(pids, pid)
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, _ := strings.Cut(string(status), "\nPPid:")
		if _, err := fmt.Sscan(rest, &pid); err != nil {
			break
		}
	}
	return pids
}

func pipesIn(dir string) (user pipeUser) {
	descriptors, _ := os.ReadDir(dir) // The process may have ended, or be another user's.
	for _, descriptor := range descriptors {
		target, err := os.Stat(filepath.Join(dir, descriptor.Name()))
		if err != nil || target.Mode()&os.ModeNamedPipe == 0 {
			continue
		}
		// The link's own permissions say how the descriptor was opened.
		link, err := descriptor.Info()
		if err != nil {
			continue
		}
		if link.Mode()&0o200 != 0 {
			user.writes = append(user.writes, nameOf(target))
		} else {
			user.reads = append(user.reads, nameOf(target))
		}
	}
	return user
}
