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

// version is what the Go toolchain recorded: a tag or a date, and the commit.
func version() string {
	info, _ := debug.ReadBuildInfo() // a module's build always has it
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			return info.Main.Version + " (commit " + setting.Value + ")"
		}
	}
	return info.Main.Version
}
