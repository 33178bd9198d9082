package cmd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"
	"golang.org/x/term"

	"msgctl/internal/config"
	"msgctl/internal/symfony"

	"msgctl/internal/transport/connect"
)

// settingFlags override the key of msgctl.yaml that has the same name.
var settingFlags = []struct{ name, usage string }{
	{"database-url", "the default connection, in place of DATABASE_URL"},
	{"listen-url", "a direct connection for LISTEN, when the other is a pooler"},
	{"failure-transport", "the transport that takes failures"},
	{"symfony-version", "the application's Symfony version, such as 6.4"},
	{"timezone", "the zone of stored times (default the application's, else UTC)"},
}

// app holds the streams and the global flags, and loads the settings on first use.
type app struct {
	stdin, stdout, stderr *os.File
	signals               *signals

	globalFlags
	journal

	flags  *pflag.FlagSet
	config *config.Config
	set    *connect.Set
	// application is set while its process is kept for further questions.
	application *symfony.Application
}

type globalFlags struct {
	projectDir, configFile, env string
	noInteraction, noANSI       bool
}

func (a *app) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&a.projectDir, "project-dir", ".", "the directory of the Symfony application and msgctl.yaml")
	flags.StringVar(&a.configFile, "config", "", "the settings file, in place of msgctl.yaml")
	flags.StringVarP(&a.env, "env", "e", "", "the Symfony environment (default APP_ENV, else dev)")
	for _, setting := range settingFlags {
		flags.String(setting.name, "", setting.usage)
		fromEnvironment(flags, setting.name)
	}
	a.logFormat = "text"
	flags.Var(choice(&a.logFormat, "text", jsonFormat), "log-format", "how to log")
	fromEnvironment(flags, "project-dir", "config", "env", "log-format")
	flags.BoolVarP(&a.quiet, "quiet", "q", false, "print only results and errors")
	flags.BoolVar(&a.silent, "silent", false, "log nothing, not even errors")
	flags.CountVarP(&a.verbosity, "verbose", "v", "log every message")
	flags.BoolVarP(&a.noInteraction, "no-interaction", "n", false, "never ask a question")
	flags.BoolVar(&a.noANSI, "no-ansi", false, "print no colours, as with NO_COLOR")
	// These flags are only passed on to Symfony's console. msgctl itself has no debug mode, and uses colour only on a terminal.
	for _, name := range []string{"no-debug", "ansi"} {
		flags.Bool(name, false, "")
		flags.Lookup(name).Hidden = true
	}
}

// environmentAnnotation marks a flag whose default MSGCTL_<NAME> gives.
const environmentAnnotation = "msgctl_environment"

func fromEnvironment(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		_ = flags.SetAnnotation(name, environmentAnnotation, nil) // fails only for an unknown flag
	}
}

func variableOf(flag string) string {
	return "MSGCTL_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// prepare completes the flags from the environment, before any command runs.
func (a *app) prepare(cmd *cobra.Command) (err error) {
	a.flags = cmd.Flags()
	env := viper.New()
	a.flags.VisitAll(func(f *pflag.Flag) {
		if _, bound := f.Annotations[environmentAnnotation]; bound && !f.Changed && err == nil {
			env.MustBindEnv(f.Name, variableOf(f.Name))
			if env.IsSet(f.Name) {
				err = f.Value.Set(env.GetString(f.Name))
				if err != nil {
					err = fmt.Errorf("%s: %w", variableOf(f.Name), err)
				}
			}
		}
	})

	a.openLog(cmd.Name() == "consume" || cmd.Name() == "run")
	return err
}

// sourceOf names the flag, or the variable that stood in for it.
func (a *app) sourceOf(flag string) string {
	if a.flags.Changed(flag) {
		return "--" + flag
	}
	return variableOf(flag)
}

// refuseEmpty keeps an unset shell variable from turning a filter into "everything", or a choice into the default.
func (a *app) refuseEmpty(names ...string) error {
	for _, name := range names {
		if f := a.flags.Lookup(name); f != nil && f.Changed && f.Value.String() == "" {
			return fmt.Errorf("--%s is empty: give it a value, or leave it out", name)
		}
	}
	return nil
}

// purpose is what a command needs the settings for.
type purpose int

const (
	toRead    purpose = iota
	toInspect         // it has the application try its messages
	toSteer           // it pauses or stops workers, and changes no message
	toSetUp
	toWrite
	toRunHandlers
)

// patience is how long the application may take to start and tell its settings. A command that only reads
// gives up early and uses the application's files, so that the operator is not kept waiting.
func (p purpose) patience() time.Duration {
	return cmp.Or(map[purpose]time.Duration{toRead: 5 * time.Second, toRunHandlers: 5 * time.Minute}[p], time.Minute)
}

// readSettings resolves the settings. It asks the application if that has the bridge, and connects to nothing.
func (a *app) readSettings(ctx context.Context, p purpose, handler *config.Handler) (*config.Config, error) {
	opts := config.Options{
		ProjectDir: a.projectDir, File: a.configFile, Env: a.env, Handler: handler, LookupEnv: os.LookupEnv,
		ChangesMessages: p >= toSetUp, Unattended: !a.hasTerminal(),
	}
	var application *symfony.Application
	opts.Ask = func(console symfony.Console, env string, variables []string) (*symfony.Application, *symfony.Answer, error) {
		options := symfony.Options{Console: console, Env: env, Patience: p.patience(), Visitor: p != toRunHandlers}
		var said firstWords
		if a.verbosity > 0 && !a.logs {
			options.Output = a.stderr
		} else if a.logs { // a worker's log has all that PHP prints as it boots anyway
			options.Output = &said
		}
		application = symfony.New(a.signals.abort, options)
		answer, err := application.Settings(ctx, variables)
		if text := said.String(); err != nil && text != "" {
			a.log.Error("the application does not start", "output", text)
		}
		return application, answer, err
	}
	defer func() {
		if p == toWrite || p == toInspect { // such a command is brief, and is likely to ask more
			a.application = application
		} else if application != nil {
			application.Rest()
		}
	}()
	for _, setting := range settingFlags {
		if value := a.flags.Lookup(setting.name).Value.String(); value != "" {
			key := strings.ReplaceAll(setting.name, "-", "_")
			opts.Overrides = append(opts.Overrides, config.Override{Key: key, Value: value, Source: a.sourceOf(setting.name)})
		}
	}
	return config.Load(opts)
}

// firstWords keeps the start of what is written to it.
type firstWords struct {
	mu   sync.Mutex
	text []byte
}

func (w *firstWords) Write(text []byte) (int, error) {
	const limit = 2000
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text = append(w.text, text[:min(len(text), limit-len(w.text))]...)
	return len(text), nil
}

func (w *firstWords) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(strings.Fields(string(w.text)), " ")
}

func (a *app) hasTerminal() bool {
	return slices.ContainsFunc([]*os.File{a.stdin, a.stdout, a.stderr}, func(f *os.File) bool { return term.IsTerminal(int(f.Fd())) })
}

// load reads the settings that the command works with, and says what is doubtful about them.
func (a *app) load(p purpose, handler *config.Handler) (err error) {
	a.config, err = a.readSettings(a.signals.stop, p, handler)
	if a.signals.stop.Err() != nil || err != nil {
		return cmp.Or(a.signals.stop.Err(), err)
	}
	a.set, a.application = connect.NewSet(a.config), cmp.Or(a.application, a.config.App)
	if reason := a.config.AskErr; reason != nil && a.logs {
		a.log.Warn("reading the application's files instead of asking it", "reason", reason)
	} else if reason != nil {
		a.warn("reading the application's files instead of asking it: " + reason.Error())
	}
	if err := a.config.CheckTimezone(); err != nil && p >= toWrite {
		return err
	} else if err != nil {
		a.warn(err.Error())
	}
	for _, warning := range a.config.Warnings {
		a.warn(warning)
	}
	return a.checkPlaces(p)
}

// checkPlaces keeps a command from writing to a table that the application may not use. If
// msgctl cannot reach the database either, that outage is left for the command to report or wait out.
func (a *app) checkPlaces(p purpose) error {
	for _, name := range a.config.Connections() {
		conn, err := a.config.Connection(name)
		if err != nil || conn.PlaceErr == nil {
			continue
		}
		if db, err := a.set.DB(name); p >= toSetUp && err == nil && db.Probe(a.signals.stop) == nil {
			return conn.PlaceErr
		}
		a.warn(conn.PlaceErr.Error())
	}
	return nil
}

// announce says which environment and databases are in use.
func (a *app) announce() {
	for _, db := range a.set.Databases() {
		if a.logs {
			a.log.Info("using", "env", a.config.Env, "host", db.Host(), "database", db.Name())
		} else {
			a.notef("Using the database %q on %s, in the environment %q.", db.Name(), db.Host(), a.config.Env)
		}
	}
}

func (a *app) close() {
	a.flushLog()
	if a.application != nil {
		a.application.Rest()
	}
	if a.set != nil {
		a.set.Close()
	}
}
