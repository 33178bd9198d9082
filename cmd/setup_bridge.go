package cmd

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"msgctl/bridge"
)

func newSetupBridgeCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "setup-bridge",
		Short: "Let msgctl run the application's own PHP handlers",
		Long: `Write the bridge into the Symfony application: config/msgctl/ and config/packages/msgctl_bridge.yaml.
consume and failed:retry --handle then use it. Run it again after upgrading msgctl, and commit the files.
An application that gets the bundle msgctl/bundle from Composer does not need this command.`,
		Example: "  msgctl setup-bridge && php bin/console cache:clear",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return runSetupBridge(app) },
	}
}

func runSetupBridge(app *app) error {
	if _, err := os.Stat(filepath.Join(app.projectDir, "config/packages")); err != nil {
		return fmt.Errorf("%q has no config/packages, so it is not a Symfony application: go there, or pass --project-dir", app.projectDir)
	}
	done, err := bridge.Install(app.projectDir)
	if len(done.Written) > 0 {
		app.donef("Wrote the bridge to config/msgctl/ and config/packages/msgctl_bridge.yaml.")
	}
	if len(done.Removed) > 0 {
		app.donef("Removed %s of an earlier bridge.", counted(len(done.Removed), "file"))
	}
	for _, dir := range done.Outdated {
		app.donef("The container in %s had another bridge, and Symfony will compile it again.", dir)
	}
	if err != nil {
		return err
	} else if len(done.Written)+len(done.Removed) == 0 {
		return app.printf("The bridge is up to date.\n")
	}
	app.notef("Commit these files, and run php bin/console cache:clear wherever debug mode is off.")
	return nil
}
