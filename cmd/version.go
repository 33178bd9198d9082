package cmd

import (
	"runtime/debug"

	"github.com/spf13/cobra"

	"msgctl/bridge"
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

// version is that of the release, with the commit if the Go toolchain has recorded one.
func version() string {
	info, _ := debug.ReadBuildInfo() // a module's build always has it
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			return bridge.Release + " (commit " + setting.Value + ")"
		}
	}
	return bridge.Release
}
