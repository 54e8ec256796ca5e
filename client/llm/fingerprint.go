package llm

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"unicode/utf8"

	"github.com/stepkeep/stepkeep/internal/canonical"
	"github.com/stepkeep/stepkeep/internal/credential"
)

func readBody(req *http.Request) ([]byte, error) {
	if req.Body == nil {
		return nil, nil
	}
	defer req.Body.Close()
	return io.ReadAll(req.Body)
}

// fingerprint returns the Input of a request's step. It leaves out the host, the
// headers and credentials, all of which may change between executions.
func fingerprint(req *http.Request, body []byte) map[string]any {
	query := url.Values{}
	for name, values := range req.URL.Query() {
		if !credential.Named(name) {
			query[name] = values
		}
	}
	input := map[string]any{
		"method": cmp.Or(req.Method, http.MethodGet),
		"path":   cmp.Or(req.URL.EscapedPath(), "/"),
		"query":  query,
	}
	document, err := canonical.JSON(body)
	if err == nil && json.Valid(body) && utf8.Valid(body) {
		input["json"] = json.RawMessage(document)
		return input
	}
	_, params, _ := mime.ParseMediaType(req.Header.Get("Content-Type"))
	if boundary := params["boundary"]; boundary != "" {
		input["parts"] = parts(body, boundary)
	} else {
		input["sha256"] = digest(body)
	}
	return input
}

var partName = regexp.MustCompile(`(?i); *name="([^"]*)"`)

// parts returns the digests of a multipart form's contents, by field. It ignores the order of the
// fields and the names and types of files, since those differ between libraries and between runs.
func parts(body []byte, boundary string) map[string][]string {
	fields := map[string][]string{}
	for part := range bytes.SplitSeq(body, []byte("--"+boundary)) {
		if head, content, ok := bytes.Cut(part, []byte("\r\n\r\n")); ok {
			var name string
			if m := partName.FindSubmatch(head); m != nil {
				name = string(m[1])
			}
			fields[name] = append(fields[name], digest(bytes.TrimSuffix(content, []byte("\r\n"))))
		}
	}
	return fields
}

func digest(b []byte) string { return fmt.Sprintf("%x", sha256.Sum256(b)) }
