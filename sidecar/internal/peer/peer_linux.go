package peer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Supported says whether [Of] works on this system.
const Supported = true

// established is the only state of a TCP socket that counts. One that its process has closed
// lingers with root as its user, and a lookup also finds one that listens on the same port.
const established = 1

// Of returns the other end of a local connection.
func Of(conn net.Conn) (Socket, error) {
	if conn, ok := conn.(*net.UnixConn); ok {
		return ofUnix(conn)
	}
	theirs, ours := addrPort(conn.RemoteAddr()), addrPort(conn.LocalAddr())
	socket, err := askSockDiag(theirs, ours)
	if err != nil && !errors.Is(err, ErrGone) { // Some kernels and sandboxes have only the table.
		return readTable(theirs, ours)
	}
	return socket, err
}

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}

func ofUnix(conn *net.UnixConn) (Socket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return Socket{}, err
	}
	var cred *unix.Ucred
	var unread error
	err = raw.Control(func(fd uintptr) { cred, unread = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(err, unread); err != nil {
		return Socket{}, err
	}
	return Socket{UID: int(cred.Uid), pid: int(cred.Pid)}, nil
}

// These are the messages of sock_diag(7).
type (
	diagID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      uint64
	}
	diagRequest struct {
		Header                 unix.NlMsghdr
		Family, Protocol, _, _ uint8
		States                 uint32
		ID                     diagID
	}
	diagReply struct {
		Header              unix.NlMsghdr
		Family, State, _, _ uint8
		ID                  diagID
		_, _, _, UID, Inode uint32
	}
)

// askSockDiag looks one socket up, however many the machine has.
func askSockDiag(theirs, ours netip.AddrPort) (Socket, error) {
	const anyCookie = ^uint64(0)
	req := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: 1 << established, ID: diagID{Cookie: anyCookie}}
	req.Header = unix.NlMsghdr{Len: uint32(binary.Size(req)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if theirs.Addr().Is4() {
		req.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(req.ID.SourcePort[:], theirs.Port())
	binary.BigEndian.PutUint16(req.ID.DestinationPort[:], ours.Port())
	copy(req.ID.Source[:], theirs.Addr().AsSlice())
	copy(req.ID.Destination[:], ours.Addr().AsSlice())

	var reply diagReply
	if err := exchange(req, &reply); err != nil {
		return Socket{}, err
	}
	if reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return Socket{}, errors.New("sock_diag has no answer")
	}
	if reply.State != established || reply.Inode == 0 {
		return Socket{}, ErrGone
	}
	return Socket{UID: int(reply.UID), inode: uint64(reply.Inode)}, nil
}

func exchange(req diagRequest, reply *diagReply) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	message, _ := binary.Append(nil, binary.NativeEndian, req) // Its size is fixed.
	if _, err := unix.Write(fd, message); err != nil {
		return err
	}
	// The kernel has answered by now.
	answer := make([]byte, 4096)
	if _, _, err := unix.Recvfrom(fd, answer, unix.MSG_DONTWAIT); err != nil {
		return err
	}
	_, err = binary.Decode(answer, binary.NativeEndian, reply)
	return err
}

// readTable finds a socket among all of them. One of IPv6 can be connected to an address of IPv4.
func readTable(theirs, ours netip.AddrPort) (Socket, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return Socket{}, err
	}
	is := func(ip net.IP, port uint64, want netip.AddrPort) bool {
		return port == uint64(want.Port()) && ip.Equal(want.Addr().AsSlice())
	}
	//nolint:staticcheck // procfs advises netlink instead, and this runs only where netlink has failed.
	for _, read := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} {
		table, err := read()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Socket{}, err
		}
		for _, row := range table {
			if row.St == established && row.Inode != 0 && is(row.LocalAddr, row.LocalPort, theirs) && is(row.RemAddr, row.RemPort, ours) {
				return Socket{UID: int(row.UID), inode: row.Inode}, nil
			}
		}
	}
	return Socket{}, ErrGone
}

// IsHeldBy reports whether a process has the socket open.
func (s Socket) IsHeldBy(pid int) bool {
	if s.inode == 0 {
		return s.pid == pid
	}
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	files, _ := process.FileDescriptorTargets() // Those of another user cannot be read.
	return slices.Contains(files, fmt.Sprintf("socket:[%d]", s.inode))
}

// IsAlive reports whether a process exists, and has not ended.
func IsAlive(pid int) bool {
	if errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
		return false
	}
	// One that has yet to be waited for still exists. Another user's state may be hidden.
	var stat procfs.ProcStat
	if process, err := procfs.NewProc(pid); err == nil {
		stat, _ = process.Stat()
	}
	return stat.State != "Z" && stat.State != "X"
}
