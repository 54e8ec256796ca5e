// Package libraries tests package llm with the Go libraries of OpenAI and
// Anthropic. It is a module of its own so that no user of the SDK inherits them.
package libraries
