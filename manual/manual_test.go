package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"msgctl/cmd"
	"msgctl/internal/testenv/golden"
)

func withDescendants(c *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{c}
	for _, child := range c.Commands() {
		all = append(all, withDescendants(child)...)
	}
	return all
}

func TestReferenceIsCurrent(t *testing.T) {
	if page, _ := os.ReadFile("../docs/reference/commands.md"); string(page) != reference(cmd.Tree()) {
		t.Fatal("docs/reference/commands.md is out of date: run make docs")
	}
}

func TestEveryHelpHasAnExample(t *testing.T) {
	for _, c := range withDescendants(cmd.Tree()) {
		if !strings.Contains(c.Example, c.CommandPath()) {
			t.Errorf("%s has no example", c.CommandPath())
		}
	}
}

func TestCommandsAndFlagsStay(t *testing.T) {
	var lines []string
	for _, c := range withDescendants(cmd.Tree()) {
		for _, name := range slices.Concat([]string{c.Name()}, c.Aliases) {
			lines = append(lines, c.CommandPath()+" answers to "+name)
		}
		c.LocalFlags().VisitAll(func(f *pflag.Flag) {
			name := c.CommandPath() + " --" + f.Name
			lines = append(lines, fmt.Sprintf("%s default=%q bare=%q", name, f.DefValue, f.NoOptDefVal))
			if f.Shorthand != "" {
				lines = append(lines, name+" is -"+f.Shorthand)
			}
			if _, bound := f.Annotations["msgctl_environment"]; bound {
				lines = append(lines, name+" has a variable")
			}
			for choice := range strings.SplitSeq(f.Value.Type(), "|") {
				lines = append(lines, strings.TrimSuffix(name+" takes "+choice, " "))
			}
		})
	}
	golden.Pin(t, "testdata/commands.golden", lines)
}
