// Package server has the commands that open a store themselves: serve, restore, salvage and
// migrate. It also has version, which names the formats that they write.
//
// It is the only package of the command line that may import the sidecar or the journal.
package server
