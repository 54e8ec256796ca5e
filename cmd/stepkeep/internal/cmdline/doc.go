// Package cmdline reads a command line: it checks arguments, defines the kinds of flag, and
// marks errors with their exit status. It makes no calls, and knows no particular command.
package cmdline
