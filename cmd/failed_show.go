package cmd

import "github.com/spf13/cobra"

func newFailedShowCommand(app *app) *cobra.Command {
	var opts listOptions
	cmd := &cobra.Command{
		Use:   "failed:show [id...]",
		Short: "List failed messages, or show some in full",
		Long:  "List failed messages, delayed and undecodable ones included, or show some in full. Times are UTC.",
		Example: `  msgctl failed:show --stats
  msgctl failed:show --error-filter timeout
  msgctl failed:show 42
  msgctl failed:show --all --format json`,
		RunE: func(cmd *cobra.Command, ids []string) error {
			t, err := opts.resolve(app, toRead, ids, nil)
			if err != nil {
				return err
			}
			return opts.list(cmd.Context(), app, t)
		},
	}
	opts.addFlags(cmd.Flags())
	opts.addListFlags(cmd.Flags(), "count the messages by class and error")
	cmd.Flags().Bool("dry-run", false, "accepted as by the other failed:* commands; this one never changes anything")
	return cmd
}
