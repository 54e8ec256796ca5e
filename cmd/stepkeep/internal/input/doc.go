// Package input reads the values that a user gives to a command: typed JSON, files and
// standard input. Its errors say where the input is wrong. It makes no calls.
package input
