// Package operate has the commands that look after a running sidecar: health, token, backup,
// caught-up, export and import. None of them opens a store.
package operate
