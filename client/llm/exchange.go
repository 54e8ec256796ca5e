package llm

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"

	"github.com/stepkeep/stepkeep/internal/credential"
)

var (
	exchangePath = regexp.MustCompile(
		`/oauth2?/(v[\d.]+/)?token$|:generateAccessToken$|/realtime/(client_secrets|(transcription_)?sessions)$`,
	)
	grantInForm = regexp.MustCompile(`^([^\s&]*&)*grant_type=`)
	// identityHeaders are those that the clouds' identity services ask for.
	identityHeaders = []string{"Metadata", "Metadata-Flavor", "X-Identity-Header"}
)

// isExchange reports whether a request asks for a credential. Such a request is never a step. Its
// reply is a secret that expires, and a library makes it only when its process has no fresh token.
func isExchange(req *http.Request, body []byte, asked message) bool {
	hasHeader := func(name string) bool { return req.Header.Get(name) != "" }
	hasGrant := asked["grant_type"] != nil || asked["grantType"] != nil || asked == nil && grantInForm.Match(body)
	return hasGrant || exchangePath.MatchString(req.URL.Path) || slices.ContainsFunc(identityHeaders, hasHeader)
}

// withoutTokens handles a reply that issues tokens although its request did not look like an
// exchange. It returns the body to record, with the tokens masked. For any other reply it returns
// nil.
func withoutTokens(m message) []byte {
	issues := false
	for _, name := range []string{"access_token", "accessToken", "refresh_token", "refreshToken", "id_token"} {
		if _, ok := m[name].(string); ok {
			m[name] = credential.Mask
			issues = true
		}
	}
	if !issues {
		return nil
	}
	hidden, _ := json.Marshal(m) // It has just been parsed.
	return hidden
}
