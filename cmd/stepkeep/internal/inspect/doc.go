// Package inspect has the commands that read workflows and change nothing: list, status,
// steps, history, watch and verify.
package inspect
