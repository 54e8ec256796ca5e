package caller

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

var (
	shellNames = []string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"}
	// dispatcherNames are programs that start a shell for each item or line. The text of such a shell is not a version of a script.
	dispatcherNames = []string{"make", "gmake", "xargs", "find", "parallel"}
	commandFlag     = regexp.MustCompile(`^-[a-zA-Z]*c[a-zA-Z]*$`)
)

// firstPrivateDescriptor is the lowest file descriptor that a shell uses for itself, such as for its script.
const firstPrivateDescriptor = 10

// An ancestor is a process above this one.
type ancestor struct {
	procfs.Proc
	stat procfs.ProcStat
	args []string
}

// checksum covers the files of all the scripts above this process, since one script may name a
// step that another runs. If the nearest shell has no file, its inline text counts too. The
// checksum is 0 if there is no shell.
func checksum() uint32 {
	sum := crc32.NewIEEE()
	for i, shell := range shells() {
		text, isFile := shell.scriptFile()
		if !isFile && i == 0 {
			text = shell.inlineText()
		}
		_, _ = sum.Write(text) // Writing to a hash cannot fail.
	}
	return sum.Sum32()
}

// shells returns the shells above this process, nearest first.
func shells() (found []ancestor) {
	all := ancestors()
	for i, p := range all {
		var parent ancestor
		if i+1 < len(all) {
			parent = all[i+1]
		}
		isSubshell := slices.Equal(p.args, parent.args)
		isDispatched := slices.Contains(dispatcherNames, parent.stat.Comm) && slices.ContainsFunc(p.args, commandFlag.MatchString)
		if p.isShell() && !isSubshell && !isDispatched {
			found = append(found, p)
		}
	}
	return found
}

// ancestors returns the processes above this one, up to the first that has ended or is hidden.
func ancestors() (all []ancestor) {
	for pid := os.Getppid(); pid > 0; {
		proc, err := procfs.NewProc(pid)
		if err != nil {
			break
		}
		stat, err := proc.Stat()
		if err != nil {
			break
		}
		args, _ := proc.CmdLine() // A process whose arguments are unknown does not count as a shell.
		all = append(all, ancestor{proc, stat, args})
		pid = stat.PPID
	}
	return all
}

func (p ancestor) isShell() bool {
	return len(p.args) > 0 && slices.Contains(shellNames, strings.TrimPrefix(filepath.Base(p.args[0]), "-"))
}

// scriptFile reads the script through the shell's own descriptor, since the shell may have
// changed its directory, and the file may have been replaced.
func (p ancestor) scriptFile() (text []byte, found bool) {
	descriptors, _ := p.FileDescriptors() // Those of another user are hidden.
	for _, arg := range p.args[1:] {
		if commandFlag.MatchString(arg) {
			break
		}
		for _, descriptor := range descriptors {
			link := filepath.Join("/proc", strconv.Itoa(p.PID), "fd", strconv.Itoa(int(descriptor)))
			if descriptor >= firstPrivateDescriptor && p.names(arg, link) {
				text, err := os.ReadFile(link)
				return text, err == nil
			}
		}
	}
	return nil, false
}

// names reports whether an argument is the regular file behind a descriptor.
func (p ancestor) names(arg, link string) bool {
	open, err := os.Stat(link)
	if err != nil || !open.Mode().IsRegular() {
		return false
	}
	target, _ := os.Readlink(link) // It has just been followed.
	if filepath.Base(strings.TrimSuffix(target, " (deleted)")) == filepath.Base(arg) {
		return true
	}
	if !filepath.IsAbs(arg) {
		arg = "/proc/" + strconv.Itoa(p.PID) + "/cwd/" + arg
	}
	named, err := os.Stat(arg) // The argument may be a symlink.
	return err == nil && os.SameFile(open, named)
}

// inlineText identifies a shell that has no script file. The text of a shell that reads its
// standard input is not visible, so each such process counts as a version of its own.
func (p ancestor) inlineText() []byte {
	if slices.ContainsFunc(p.args, commandFlag.MatchString) {
		return []byte(strings.Join(p.args, "\x00"))
	}
	return fmt.Append(nil, p.PID, p.stat.Starttime)
}
