package e2e

import "syscall"

// A test binary that times out or is killed runs no cleanup.
func init() { childAttributes = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
