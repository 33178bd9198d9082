package cmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/stats"
)

var errNoTransport = errors.New("no transport is named: give one of those that msgctl stats lists")

// storedQueue returns the transport of that name. If there is none, it may be a queue that still has rows in one of their tables.
func (a *app) storedQueue(ctx context.Context, name string) (*config.Transport, error) {
	t, err := browse.Named(a.config, name)
	if t != nil || err == nil {
		return t, err
	}
	strays := stats.Strays(ctx, a.config, a.set)
	if i := slices.IndexFunc(strays, func(t *config.Transport) bool { return t.Name == name }); i >= 0 {
		return strays[i], nil
	}
	return nil, err
}

// refuseStrays says what to do about a queue that is to be consumed, and whose transport is gone with its retries and its handlers.
func (a *app) refuseStrays(ctx context.Context, names []string) error {
	for _, t := range stats.Strays(ctx, a.config, a.set) {
		if slices.Contains(names, t.Name) {
			return fmt.Errorf("no transport names the queue %q any more: give its messages to another with msgctl move", t.Name)
		}
	}
	return nil
}

// takesTransports lists the commands whose arguments are transports, and says whether they take more than one.
var takesTransports = map[string]bool{
	"consume": true, "stats": true, "pause": true, "resume": true, "workers": true, "stop-workers": true,
	"show": false, "remove": false, "export": false, "move": false, "edit": false, "setup-transports": false,
}

// addCompletions has the shell offer transports, pools, environments and the values of flags that have only a few.
func addCompletions(app *app, root *cobra.Command) {
	const noFiles = cobra.ShellCompDirectiveNoFileComp
	options := func() config.Options { // the application is not asked, since that would take too long
		return config.Options{ProjectDir: app.projectDir, File: app.configFile, Env: app.env, LookupEnv: os.LookupEnv}
	}
	transports := func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		cfg, err := config.Load(options())
		if err != nil {
			return nil, noFiles
		}
		return cfg.Names(), noFiles
	}
	pools := func(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
		all, _ := config.LoadPools(options()) // the command will say what is wrong
		for _, pool := range all {
			names = append(names, pool.Name)
		}
		return names, noFiles
	}
	_ = root.RegisterFlagCompletionFunc("env", cobra.FixedCompletions([]string{"prod", "dev", "test"}, noFiles))
	for _, cmd := range root.Commands() {
		if several, takes := takesTransports[cmd.Name()]; takes {
			cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, begun string) ([]string, cobra.ShellCompDirective) {
				if !several && len(args) > 0 {
					return nil, noFiles
				}
				return transports(cmd, args, begun)
			}
		} else if cmd.Name() == "run" {
			cmd.ValidArgsFunction = pools
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) { // registering fails only for an unknown flag, or a second time
			if value, isChoice := f.Value.(interface{ choices() []string }); isChoice {
				_ = cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(value.choices(), noFiles))
			} else if slices.Contains([]string{"to", "transport", "original-transport", "exclude-receivers"}, f.Name) {
				_ = cmd.RegisterFlagCompletionFunc(f.Name, transports)
			}
		})
	}
}
