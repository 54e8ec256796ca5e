package client_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ok is must for any goroutine.
func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %+v, want %+v", what, got, want)
	}
}

// wantIs checks that err matches target, and that its message has every phrase.
func wantIs(t *testing.T, err, target error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("the error is %v, want one that matches: %v", err, target)
	}
	wantSays(t, err, phrases...)
}

func wantSays(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("the error is %v, want one that says %q", err, phrase)
		}
	}
}

func as[E error](t *testing.T, err error) E {
	t.Helper()
	found, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("the error is %v, want a %T", err, found)
	}
	return found
}

func recovered(fn func()) (p any) {
	defer func() { p = recover() }()
	fn()
	return nil
}
