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
consume and failed:retry --handle then use it. Run it again after upgrading msgctl, and commit the files.`,
		Example: "  msgctl setup-bridge && php bin/console cache:clear",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return runSetupBridge(app) },
	}
}

func runSetupBridge(app *app) error {
	if _, err := os.Stat(filepath.Join(app.projectDir, "config/packages")); err != nil {
		return fmt.Errorf("%q has no config/packages, so it is not a Symfony application: go there, or pass --project-dir", app.projectDir)
	}
	changed, err := bridge.Install(app.projectDir)
	for _, path := range changed {
		app.donef("Wrote %s", path)
	}
	if err != nil {
		return err
	} else if len(changed) == 0 {
		return app.printf("The bridge is up to date.\n")
	}
	app.notef("Commit these files, and run php bin/console cache:clear wherever debug mode is off.")
	return nil
}
