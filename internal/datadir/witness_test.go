package datadir

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

func TestAWitnessIsKeptInTheStateDirectoryUnlessItsStoreIsTemporary(t *testing.T) {
	home := t.TempDir()
	lasting := filepath.Join(string(filepath.Separator), "srv", "journal")
	for state, want := range map[string]string{
		"":                           filepath.Join(home, ".local", "state", "stepkeep", "witnesses"),
		filepath.Join(home, "state"): filepath.Join(home, "state", "stepkeep", "witnesses"),
	} {
		t.Setenv("HOME", home)
		t.Setenv("XDG_STATE_HOME", state)
		if got, err := witnessHome(lasting); got != want {
			t.Errorf("got %q and %v, and not %q", got, err, want)
		}
		if w, err := FindWitness(t.TempDir(), nil); err != nil || filepath.Dir(w.path) == want {
			t.Errorf("a temporary directory got %+v and %v", w, err)
		}
	}

	t.Setenv("XDG_STATE_HOME", "")
	t.Setenv("HOME", filepath.Join(home, "absent"))
	if got, err := witnessHome(lasting); err == nil {
		t.Errorf("a home that does not exist gave %q", got)
	}
}

func TestWitnessesOfDirectoriesThatAreGoneMakeRoom(t *testing.T) {
	home, dir := t.TempDir(), t.TempDir()
	advance := func(name, dir string) {
		w := &Witness{dir: dir, path: filepath.Join(home, name)}
		defer w.Close()
		if err := w.Advance(7); err != nil {
			t.Fatal(err)
		}
	}
	advance("oldest", dir)
	for i := range maxWitnesses {
		advance(strconv.Itoa(i), filepath.Join(dir, "gone"))
	}
	if left, _ := os.ReadDir(home); len(left) > maxWitnesses {
		t.Errorf("%d are left", len(left))
	}
	if progress, _ := readWitness(filepath.Join(home, "oldest")); progress != 7 {
		t.Errorf("that of a directory which exists says %d", progress)
	}
}

func TestADamagedWitnessSaysNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "witness")
	if err := os.WriteFile(path, []byte("bytes that no witness wrote"), privateMode); err != nil {
		t.Fatal(err)
	}
	if progress, _ := readWitness(path); progress != 0 {
		t.Errorf("it says %d", progress)
	}
}
