package pgtest

import (
	"os"
	"os/exec"
	"syscall"
)

// confine has a program end with the tests, however they end. PostgreSQL refuses to
// run as root, so root runs it as nobody, and gives nobody its directory.
func confine(cmd *exec.Cmd, dir string) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() != 0 {
		return nil
	}
	const nobody = 65534
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	return os.Chown(dir, nobody, nobody)
}
