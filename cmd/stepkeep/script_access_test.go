package main

import (
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/stepkeep/stepkeep/internal/testing/testcert"
)

// certify NAME... writes NAME.pem and NAME.key, which are their own authority.
func certify(ts *testscript.TestScript, names []string) {
	for _, name := range names {
		ts.Check(testcert.Write(ts.MkAbs(name)))
	}
}
