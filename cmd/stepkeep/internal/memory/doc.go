// Package memory has the subcommands of "stepkeep memory", which read, write and govern namespaces.
package memory
