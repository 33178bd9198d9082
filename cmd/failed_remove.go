package cmd

import "github.com/spf13/cobra"

func newFailedRemoveCommand(app *app) *cobra.Command {
	var opts removeOptions
	cmd := &cobra.Command{
		Use:     "failed:remove [id...]",
		Short:   "Delete failed messages for good",
		Example: "  msgctl failed:remove 42 43\n  msgctl failed:remove --failed-before '-30 days' --force",
		RunE: func(cmd *cobra.Command, ids []string) error {
			if err := opts.checkSelected(ids); err != nil {
				return err
			}
			t, err := opts.resolve(app, toWrite, ids, nil)
			if err != nil {
				return err
			}
			return opts.remove(cmd.Context(), app, t)
		},
	}
	opts.addFlags(cmd.Flags())
	opts.addRemoveFlags(cmd.Flags())
	return cmd
}
