package limit

import "strings"

// Clip returns s as valid UTF-8 of at most n bytes. A text that it shortens ends
// with "...". gRPC fails any call with a string that is not valid UTF-8.
func Clip(s string, n int) string {
	const ellipsis = "..."
	s = strings.ToValidUTF8(s, "\uFFFD")
	if len(s) > n {
		return strings.ToValidUTF8(s[:n-len(ellipsis)], "") + ellipsis
	}
	return s
}
