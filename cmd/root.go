// Package cmd is the command line: flags in, text out.
package cmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

const rootHelp = `msgctl runs and operates Symfony Messenger's queues on PostgreSQL, beside Symfony's own workers.

Settings come from the Symfony application in the current directory, msgctl.yaml,
MSGCTL_* variables and flags, each overriding the one before.
With none of them, DATABASE_URL names the database and a transport is a queue of messenger_messages.

Exit status:
    0  done, also when a limit or SIGTERM ends consume
    1  could not do the job
    2  ran and found a problem
  130  interrupted by a second SIGINT`

// Main runs the process's command line, and returns its exit status.
func Main() int {
	boundGarbage()
	signals := watchSignals()
	defer signals.close()
	app := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, signals: signals}
	app.errOut = app.stderr
	defer app.close()

	root := newRootCommand(app)
	root.SetArgs(joinOptionalValues(os.Args[1:]))
	err := root.ExecuteContext(signals.stop)
	if status, said := errors.AsType[exitedWith](err); said {
		return int(status)
	}
	status := exitStatus(err)
	switch {
	case signals.interruptedTwice():
		return 130
	case status == 1 && signals.stop.Err() != nil && errors.Is(err, context.Canceled):
		err = errors.New("interrupted: nothing is lost, and the command can be run again")
	}
	if status != 0 {
		app.tell(err, "status", status)
	}
	return status
}

// problem is the error of a command that ran and found something wrong.
type problem struct{ error }

func (p problem) Unwrap() error { return p.error }

func problemf(format string, args ...any) error { return problem{fmt.Errorf(format, args...)} }

func exitStatus(err error) int {
	switch _, isProblem := errors.AsType[problem](err); {
	case err == nil, errors.Is(err, errOutput) && errors.Is(err, syscall.EPIPE): // as in "| head"
		return 0
	case isProblem:
		return 2
	default:
		return 1
	}
}

// errorList is several causes, to be printed on a line each.
type errorList []string

func (l errorList) Error() string { return strings.Join(l, "; ") }

func errorLines(err error) string {
	list, ok := errors.AsType[errorList](err)
	if !ok {
		list = errorList{err.Error()}
	}
	lines := make([]string, len(list))
	for i, text := range list {
		lines[i] = printable(text)
	}
	return strings.Join(lines, "\n")
}

// Tree returns the commands, to be described and not run.
func Tree() *cobra.Command { return newRootCommand(&app{}) }

func newRootCommand(app *app) *cobra.Command {
	root := &cobra.Command{
		Use:           "msgctl",
		Short:         "Operate Symfony Messenger's queues on PostgreSQL",
		Long:          rootHelp,
		Example:       "  msgctl setup-transports\n  msgctl consume high medium low\n  msgctl stats",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
				return fmt.Errorf("unknown command %q: did you mean %s?", args[0], strings.Join(similar, " or "))
			}
			return fmt.Errorf("unknown command %q: see msgctl --help", args[0])
		},
		SuggestionsMinimumDistance: 2,
		RunE:                       func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		PersistentPreRunE:          func(cmd *cobra.Command, _ []string) error { return app.prepare(cmd) },
	}
	root.SetOut(app.stdout)
	root.SetErr(app.stderr)
	root.SetVersionTemplate("msgctl {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
	})
	root.Flags().BoolP("version", "V", false, "print the version")
	app.addFlags(root.PersistentFlags())

	for _, cmd := range []*cobra.Command{
		newSetupCommand(app), newConsumeCommand(app), newStatsCommand(app),
		newFailedShowCommand(app), newFailedRetryCommand(app), newFailedRemoveCommand(app), newShowCommand(app), newStopWorkersCommand(app),
	} {
		cmd.Aliases = []string{"messenger:" + cmd.Name()}
		root.AddCommand(cmd)
	}
	root.AddCommand(newRunCommand(app), newEditCommand(app), newWorkersCommand(app), newPauseCommand(app), newResumeCommand(app),
		newFindCommand(app), newRemoveCommand(app), newExportCommand(app), newImportCommand(app),
		newMoveCommand(app), newDoctorCommand(app), newSendCommand(app), newInboxShowCommand(app),
		newInboxPruneCommand(app), newConfigCommand(app), newSetupBridgeCommand(app), newVersionCommand(app))
	addCompletions(app, root)
	addBuiltIns(root)
	return root
}

// addBuiltIns gives cobra's own commands their examples.
func addBuiltIns(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	help, _, _ := root.Find([]string{"help"})
	completion, _, _ := root.Find([]string{"completion"})
	help.Example, completion.Example = "  msgctl help consume", "  msgctl completion bash > msgctl.bash"
	for _, shell := range completion.Commands() {
		shell.Example = fmt.Sprintf("  msgctl completion %s > msgctl.%[1]s", shell.Name())
	}
}
