package conformance

import (
	"flag"
	"os"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == goAgentArgument {
		serveGoAgent()
		return
	}
	// The tests mostly wait for their agents. The command line can still overrule this.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func TestSDK(t *testing.T) {
	t.Parallel()
	scenarios := append(readScenarios(t), vectorScenarios(t)...)
	for _, s := range sdks() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.require(t)
			l := newLab(t)
			for _, sc := range scenarios {
				if s.plays(sc) {
					t.Run(sc.Name, func(t *testing.T) { l.play(t, sc, s, s) })
				}
			}
		})
	}
}

func TestOneSDKFinishesWhatAnotherBegan(t *testing.T) {
	t.Parallel()
	scenarios, l := readScenarios(t), newLab(t)
	for _, first := range sdks() {
		for _, second := range sdks() {
			if first.language == second.language {
				continue
			}
			t.Run(first.name+" then "+second.name, func(t *testing.T) {
				first.require(t)
				second.require(t)
				for _, sc := range scenarios {
					if sc.Pairs && first.plays(sc) && second.plays(sc) {
						t.Run(sc.Name, func(t *testing.T) { l.play(t, sc, first, second) })
					}
				}
			})
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
