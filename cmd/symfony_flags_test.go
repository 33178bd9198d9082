package cmd

import (
	"slices"
	"testing"

	"github.com/spf13/pflag"

	"msgctl/internal/config"
)

func consumeFlags(t *testing.T, version config.Version, args ...string) *app {
	a := &app{config: &config.Config{Platform: config.Platform{SymfonyVersion: version}}}
	command := newConsumeCommand(a)
	command.InitDefaultHelpFlag()
	a.flags = command.Flags()
	a.addFlags(a.flags)
	if err := a.flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	return a
}

func TestEveryFlagOfConsumeHasItsReach(t *testing.T) {
	count := 0
	consumeFlags(t, config.Version{}).flags.VisitAll(func(f *pflag.Flag) {
		count++
		if _, known := flagReach[f.Name]; !known {
			t.Errorf("--%s is missing from flagReach", f.Name)
		}
	})
	if count != len(flagReach) {
		t.Errorf("consume has %d flags, and flagReach %d", count, len(flagReach))
	}
}

func TestFlagsAreSpeltAsSymfonyTakesThem(t *testing.T) {
	old, current := config.Version{Major: 6, Minor: 4}, config.Version{Major: 8, Minor: 1}
	for _, c := range []struct {
		version     config.Version
		given, want []string
	}{
		{current, []string{"--concurrency=4", "--quiet=false"}, nil},
		{current, []string{"-l5", "-m1K", "-t1m30.5s", "-vv"}, []string{"--limit=5", "--memory-limit=1024", "--time-limit=91", "-vv"}},
		{current, []string{"--no-reset", "-q"}, []string{"--no-reset", "--quiet"}},
		{current, []string{"--no-reset=10", "--bus=events"}, []string{"--bus=events", "--no-reset=10"}},
		{current, []string{"--sleep=250ms", "--keepalive", "--fetch-size=7"}, []string{"--fetch-size=7", "--keepalive=5", "--sleep=0.25"}},
		{old, []string{"--silent", "--keepalive", "--fetch-size=7"}, []string{"--quiet"}},
	} {
		a := consumeFlags(t, c.version, c.given...)
		if got := append(symfonyFlags(a, toAll), symfonyFlags(a, toSymfonysOwn)...); !slices.Equal(got, c.want) {
			t.Errorf("%q: got %q", c.given, got)
		}
	}
}
