package main

import "testing"

func TestShortRunAccountsForEveryMessage(t *testing.T) {
	if err := run(t.Context(), options{seed: 1, messages: 8_000, faults: len(faults), kinds: faults, log: t.Output()}); err != nil {
		t.Fatal(err)
	}
}
