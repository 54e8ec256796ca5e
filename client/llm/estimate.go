package llm

import (
	"bytes"
	"regexp"
	"strings"
)

// These estimate the cost of a call whose reply does not report it.
const (
	// bytesPerToken is about right for English and for code.
	bytesPerToken = 4
	// fileBytes is the most bytes that an inline file counts as. An image costs far less than its
	// base64 would as text.
	fileBytes = 8000
	// usualOutput is the number of tokens assumed for a reply whose request sets no limit.
	usualOutput = 4096
	// mostOutput is more tokens than any model writes. Some requests give a huge limit to mean no
	// limit.
	mostOutput = 1_000_000
)

var (
	inlineFile = regexp.MustCompile(`^[\w:;,+/=.-]+$`)
	limitNames = []string{"max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens", "num_predict"}
)

// promptTokens estimates the number of tokens in a request's body.
func promptTokens(body []byte) uint32 {
	size := len(body)
	for text := range bytes.SplitSeq(body, []byte(`"`)) {
		if len(text) > fileBytes && inlineFile.Match(text[:fileBytes]) {
			size -= len(text) - fileBytes
		}
	}
	return uint32(max(1, size/bytesPerToken))
}

// outputTokens returns the most tokens that the model may write in reply to a request.
func outputTokens(path string, asked message) float64 {
	if strings.Contains(strings.ToLower(path), "embed") {
		return 0
	}
	for _, holder := range []any{asked, asked["generationConfig"], asked["inferenceConfig"], asked["options"]} {
		holder, _ := holder.(message)
		for _, name := range limitNames {
			if n, _ := holder[name].(float64); n > 0 && n <= mostOutput {
				return n
			}
		}
	}
	return usualOutput
}
