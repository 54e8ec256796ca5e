package llm

import (
	"bytes"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/stepkeep/stepkeep/internal/credential"
)

// These are the shortest secrets that are hidden in an error and in a result. A local server is
// often given an ordinary word for a key, and a model's answer must not lose that word.
const (
	inError  = 8
	inResult = 20
)

// secrets are the credentials of a request, longest first.
type secrets []string

var separator = regexp.MustCompile(`[\s;,="]+`)

func secretsOf(req *http.Request) (s secrets) {
	for name, values := range req.Header {
		if credential.Named(name) { // Take each word of a value such as "Bearer KEY" or "a=KEY; b=KEY".
			s = append(s, separator.Split(strings.Join(values, " "), -1)...)
		}
	}
	for name, values := range req.URL.Query() {
		if credential.Named(name) {
			for _, value := range values {
				s = append(s, value, url.QueryEscape(value))
			}
		}
	}
	if _, password, ok := req.BasicAuth(); ok {
		s = append(s, password)
	}
	slices.SortFunc(s, func(a, b string) int { return len(b) - len(a) })
	return s
}

// inPath returns the secret that a URL has in its path, as it is written there, or "".
func (s secrets) inPath(u *url.URL) string {
	for _, secret := range s {
		for part := range strings.SplitSeq(u.EscapedPath(), "/") {
			plain, _ := url.PathUnescape(part)
			if len(secret) >= inError && plain != part && strings.Contains(plain, secret) {
				return part
			}
		}
		if len(secret) >= inError && strings.Contains(u.EscapedPath(), secret) {
			return secret
		}
	}
	return ""
}

// hide masks the secrets in text. shortest is inError or inResult.
func (s secrets) hide(text []byte, shortest int) []byte {
	for _, secret := range s {
		if len(secret) >= shortest && bytes.Contains(text, []byte(secret)) {
			text = bytes.ReplaceAll(text, []byte(secret), []byte(credential.Mask))
		}
	}
	if shortest == inError { // A result keeps its signed URLs, since they may be what was asked for.
		text = []byte(credential.HideInURLs(string(text)))
	}
	return text
}

// withKeyInPath puts a key back in the path of a recorded location.
func withKeyInPath(location, key string) string {
	path, _, _ := strings.Cut(location, "?")
	return strings.ReplaceAll(path, credential.Mask, key) + location[len(path):]
}
