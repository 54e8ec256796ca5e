package token

import (
	"fmt"
	"strings"
	"testing"
)

func entry(name, role, prefix, digest string) string {
	return fmt.Sprintf(`{"name": %q, "role": %q, "prefix": %q, "sha256": %q}`, name, role, prefix, digest)
}

func file(entries ...string) string { return `{"tokens": [` + strings.Join(entries, ",\r\n") + "]}" }

func TestAFileIsReadTheSameHoweverItWasSaved(t *testing.T) {
	want := Token{"ada", Agent, "a/", Digest("s")}
	clean := file(entry("ada", "agent", "a/", want.SHA256))
	for _, document := range []string{clean, "\uFEFF" + clean + "\r\n", "\n\t" + clean + "\n\n"} {
		if f, err := Parse([]byte(document)); err != nil || len(f.Tokens) != 1 || f.Tokens[0] != want {
			t.Errorf("%q gives %v, %v", document, f, err)
		}
	}
}

func TestAMistakeInAFileIsRefusedWithItsCause(t *testing.T) {
	digest := Digest("s")
	good := entry("ada", "agent", "", digest)
	for document, cause := range map[string]string{
		"":                      "it is empty",
		"[" + good + "]":        "the form is",
		good:                    `unknown field "name"`,
		file(good) + file(good): "more after",
		file(good) + "}":        "more after",
		file(good, good):        `token 2 ("ada"): an earlier token has the same secret`,

		file(strings.Replace(good, "prefix", "prefx", 1)):             `unknown field "prefx"`,
		file(entry("", "agent", "", digest)):                          "its name",
		file(entry("a\nb", "agent", "", digest)):                      "its name",
		file(entry("sidecar", "agent", "", digest)):                   "the sidecar's own",
		file(entry("ada", "Admin", "", digest)):                       `its role "Admin"`,
		file(entry("ada", "", "", digest)):                            `its role ""`,
		file(entry("ada", "agent", "a/*", digest)):                    "no pattern",
		file(entry("ada", "agent", strings.Repeat("p", 129), digest)): "128",
		file(entry("ada", "agent", "", NewSecret())):                  "64 lower-case hex digits",
		file(entry("ada", "agent", "", strings.ToUpper(digest))):      "64 lower-case hex digits",
		file(entry("ada", "agent", "", Digest(""))):                   "an empty secret",
	} {
		if _, err := Parse([]byte(document)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gives %v, want %q", document, err, cause)
		}
	}
}
