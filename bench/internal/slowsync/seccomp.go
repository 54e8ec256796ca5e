package slowsync

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

var (
	errNoCall    = errors.New("no call is waiting")
	errNoProcess = errors.New("no process has the filter")
)

// A listener is the descriptor on which the kernel reports the calls that it has stopped. See seccomp_unotify(2).
type listener int

// notification is struct seccomp_notif, of which only the ID is needed.
type notification struct {
	id uint64
	_  [72]byte
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64
	_     int32
	flags uint32
}

// filterThread makes the kernel stop the syncs of this thread, and of every process that it starts.
func filterThread() (listener, error) {
	// A jump's Jt is how many instructions it skips if the call's number is K.
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 0},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FSYNC, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FDATASYNC, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}

	// Without this, only root may install a filter.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, fmt.Errorf("giving up new privileges: %w", err)
	}
	// WAIT_KILLABLE_RECV keeps a signal from starting a call's delay again, and Go programs signal themselves often.
	// SPEC_ALLOW keeps the kernel from turning on CPU mitigations that the same program would not otherwise have.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&filter)))
	switch errno {
	case 0:
		return listener(fd), nil
	case unix.EINVAL, unix.ENOSYS, unix.EBUSY:
		return 0, fmt.Errorf("%w: delaying syncs needs Linux 5.19 or later, and no other seccomp listener: %w", errors.ErrUnsupported, errno)
	default:
		return 0, fmt.Errorf("installing the seccomp filter: %w", errno)
	}
}

// next waits for a call until the deadline, or without limit if the deadline is zero. It may give errNoCall sooner.
func (l listener) next(deadline time.Time) (id uint64, err error) {
	var timeout *unix.Timespec
	if !deadline.IsZero() {
		left := unix.NsecToTimespec(max(0, time.Until(deadline).Nanoseconds()))
		timeout = &left
	}
	polled := []unix.PollFd{{Fd: int32(l), Events: unix.POLLIN}}
	_, err = unix.Ppoll(polled, timeout, nil)
	switch {
	case err != nil && !errors.Is(err, unix.EINTR):
		return 0, fmt.Errorf("waiting for a sync: %w", err)
	case polled[0].Revents&unix.POLLHUP != 0:
		return 0, errNoProcess
	case polled[0].Revents&unix.POLLIN == 0:
		return 0, errNoCall
	}
	var n notification
	switch errno := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)); errno {
	case 0:
		return n.id, nil
	case unix.EINTR, unix.ENOENT: // A signal came first, to this process or to the caller.
		return 0, errNoCall
	default:
		return 0, fmt.Errorf("receiving a sync: %w", errno)
	}
}

// release lets a call go on to the disk.
func (l listener) release(id uint64) error {
	r := response{id: id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	for {
		switch errno := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r)); errno {
		case 0, unix.ENOENT: // ENOENT means that the caller was killed.
			return nil
		case unix.EINTR:
			continue
		default:
			return fmt.Errorf("releasing a sync: %w", errno)
		}
	}
}

func (l listener) ioctl(request uintptr, arg unsafe.Pointer) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), request, uintptr(arg))
	return errno
}

// close makes the calls that are still stopped, and all later ones, fail.
func (l listener) close() { _ = unix.Close(int(l)) }
