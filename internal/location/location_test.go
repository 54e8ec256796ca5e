package location

import "testing"

func TestShowKeepsEverySecret(t *testing.T) {
	for given, want := range map[string]string{
		"/var/lib/stepkeep": "/var/lib/stepkeep",
		"postgres://me:hunter2@a:1,b:2/db?sslmode=verify-full&password=hunter2&schema=s": "postgres://me@a:1,b:2/db?sslmode=verify-full&schema=s",
		" PostgreSQL://db/agents?sslpassword=hunter2&pwd=hunter2\n":                      "postgres://db/agents",
		"postgres://me:12/hunter2@db/agents":                                             "a malformed URL",
		"postgres://me:12?hunter2@db/agents":                                             "a malformed URL",
		"postgres://me:a@hunter2@db/agents":                                              "a malformed URL",
		"postgres:/me:hunter2@db/agents":                                                 "a malformed URL",
		"mysql://me:hunter2@db/agents":                                                   "a malformed URL",
		"host=db password=hunter2":                                                       "a malformed URL",
	} {
		if got := Show(given); got != want {
			t.Errorf("%q shows as %q, want %q", given, got, want)
		}
	}
}
