// Command manual describes msgctl's commands: with no argument as
// docs/reference/commands.md, on stdout, and with a directory as man pages there.
package main

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"msgctl/cmd"
)

func main() {
	root := cmd.Tree()
	if len(os.Args) < 2 {
		fmt.Print(reference(root))
		return
	}
	root.DisableAutoGenTag = true
	if err := doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "msgctl"}, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

// selfEvident are the commands that the reference only names.
var selfEvident = []string{"completion", "help", "version"}

func reference(root *cobra.Command) string {
	text := "# Command reference\n\n`make docs` writes this page from each `--help`. There are also `" +
		strings.Join(selfEvident, "`, `") + "`.\n"
	described := map[string]bool{}
	for _, c := range slices.Concat([]*cobra.Command{root}, root.Commands()) {
		if slices.Contains(selfEvident, c.Name()) {
			continue
		}
		usage := c.UseLine() + "\n\n" + strings.TrimSpace(cmp.Or(c.Long, c.Short+".")) + "\n"
		if len(c.Aliases) > 0 {
			usage += "\nAlso: " + strings.Join(c.Aliases, ", ") + "\n"
		}
		usage += flagsOf(c, described)
		text += fmt.Sprintf("\n## %s\n\n```\n%s```\n\n```sh\n%s\n```\n",
			c.Name(), usage, strings.ReplaceAll(strings.TrimSpace(c.Example), "\n  ", "\n"))
	}
	return text
}

// flagsOf only names a flag that an earlier command has described in the same words.
func flagsOf(c *cobra.Command, described map[string]bool) (text string) {
	var own pflag.FlagSet
	var repeated []string
	c.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if described[f.Name+f.Usage+f.DefValue] {
			repeated = append(repeated, "--"+f.Name)
		} else {
			own.AddFlag(f)
		}
		described[f.Name+f.Usage+f.DefValue] = true
	})
	if own.HasFlags() {
		text = "\n" + own.FlagUsagesWrapped(120)
	}
	if len(repeated) > 0 {
		text += "\nAs above: " + strings.Join(repeated, " ") + "\n"
	}
	return text
}
