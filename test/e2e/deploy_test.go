package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"
)

// A deployment is how a file of deploy/, or the Dockerfile, runs the sidecar.
type deployment struct {
	env    []string
	serve  []string
	probes [][]string
	volume string
}

// linesAfter returns what follows prefix on each line that starts with it.
func linesAfter(t *testing.T, file, prefix string) (rest []string) {
	t.Helper()
	for _, m := range regexp.MustCompile("(?m)^"+prefix+"(.*)$").FindAllStringSubmatch(readFile(t, filepath.Join(root, file)), -1) {
		rest = append(rest, m[1])
	}
	if len(rest) == 0 {
		t.Fatalf("%s has no line with %s", file, prefix)
	}
	return rest
}

func dockerWords(t *testing.T, instruction string) (words []string) {
	check(t, json.Unmarshal([]byte(linesAfter(t, "Dockerfile", instruction)[0]), &words))
	return words
}

func TestTheDockerfilesCommandsServeAndProbe(t *testing.T) {
	t.Parallel()
	deployment{
		env:    strings.Fields(strings.Join(linesAfter(t, "Dockerfile", "ENV "), " ")),
		serve:  append(dockerWords(t, "ENTRYPOINT "), dockerWords(t, "CMD ")...),
		probes: [][]string{dockerWords(t, "HEALTHCHECK .* CMD ")},
		volume: linesAfter(t, "Dockerfile", "VOLUME ")[0],
	}.check(t)
}

func TestTheManifestsCommandsServeAndProbe(t *testing.T) {
	t.Parallel()
	type probe struct{ Exec struct{ Command []string } }
	type container struct {
		Args      []string
		Env       []struct{ Name, Value string }
		Restart   string `yaml:"restartPolicy"`
		Startup   probe  `yaml:"startupProbe"`
		Readiness probe  `yaml:"readinessProbe"`
		Liveness  probe  `yaml:"livenessProbe"`
		Mounts    []struct {
			Path string `yaml:"mountPath"`
		} `yaml:"volumeMounts"`
	}
	var manifest struct {
		Spec struct {
			Template struct {
				Spec struct {
					Sidecars   []container `yaml:"initContainers"`
					Containers []container
				}
			}
		}
	}
	check(t, yaml.Unmarshal([]byte(readFile(t, filepath.Join(root, "deploy/kubernetes.yaml"))), &manifest))
	pod := manifest.Spec.Template.Spec
	c := pod.Sidecars[0]
	wantEqual(t, "the restart policy", c.Restart, "Always")
	if dials := pod.Containers[0].Env[0]; !slices.Contains(c.Env, dials) {
		t.Errorf("the agent has %v, and the sidecar %v", dials, c.Env)
	}
	d := deployment{
		serve:  append(dockerWords(t, "ENTRYPOINT "), c.Args...),
		probes: [][]string{c.Startup.Exec.Command, c.Readiness.Exec.Command, c.Liveness.Exec.Command},
		volume: c.Mounts[0].Path,
	}
	for _, v := range c.Env {
		d.env = append(d.env, v.Name+"="+v.Value)
	}
	d.check(t)
}

func TestTheUnitsCommandServes(t *testing.T) {
	t.Parallel()
	const unit = "deploy/stepkeep.service"
	deployment{
		env:    append(strings.Fields(strings.Join(linesAfter(t, unit, "Environment="), " ")), "STEPKEEP_ADDR=127.0.0.1:7420"),
		serve:  strings.Fields(linesAfter(t, unit, "ExecStart=")[0]),
		probes: [][]string{{"stepkeep", "health"}},
		volume: "/var/lib/" + linesAfter(t, unit, "StateDirectory=")[0],
	}.check(t)
}

// check runs the commands with a temporary directory for the volume. The default
// port, which may be taken, becomes a socket.
func (d deployment) check(t *testing.T) {
	volume, err := os.MkdirTemp(scratch, "")
	check(t, err)
	socket := "unix://" + volume + "/socket"
	env := strings.Split(strings.NewReplacer(d.volume, volume, "127.0.0.1:7420", socket).Replace(strings.Join(d.env, "\n")), "\n")
	for _, want := range []string{"STEPKEEP_LISTEN=" + socket, "STEPKEEP_ADDR=" + socket, "STEPKEEP_DATA=" + volume + "/journal"} {
		if !slices.Contains(env, want) {
			t.Fatalf("%q lacks %s", env, want)
		}
	}
	run := func(words ...string) *process {
		t.Helper()
		wantEqual(t, "the program", filepath.Base(words[0]), "stepkeep")
		return start(t, command(env, binary(t, "cmd/stepkeep"), words[1:]...))
	}
	probe := func(status int) {
		t.Helper()
		for _, words := range d.probes {
			run(words...).exits(status)
		}
	}

	probe(1)
	server := run(d.serve...)
	server.says("listening on")
	probe(0)
	info, err := os.Stat(volume + "/socket")
	check(t, err)
	wantEqual(t, "the socket's mode, which admits agents of other users", info.Mode().Perm(), 0o666)
	run("stepkeep", "start", "report", "kept").exits(0)
	server.signal(syscall.SIGTERM)
	server.exits(0)

	// A probe has no token.
	tokens := filepath.Join(volume, "tokens.json")
	secret := run("stepkeep", "token", "add", "ops", "viewer", "--tokens", tokens).exits(0)
	env = append(env, "STEPKEEP_TOKENS="+tokens)
	server = run(d.serve...)
	server.says("listening on")
	server.signal(syscall.SIGHUP)
	server.says("again")
	probe(0)
	env = append(env, "STEPKEEP_TOKEN="+secret)
	wantText(t, run("stepkeep", "list").exits(0), "kept")
}
