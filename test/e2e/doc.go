// Package e2e tests Stepkeep from outside, with real processes: the stepkeep
// binary, agents that are killed and frozen, grpcurl, the examples and the
// manual. It has only tests.
package e2e
