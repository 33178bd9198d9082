package cmd

import (
	"runtime/debug"

	"github.com/spf13/cobra"
)

func newVersionCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  msgctl version",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return app.printf("msgctl %s\n", version()) },
	}
}

// version is what the Go toolchain recorded: a tag, or a date and a commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
