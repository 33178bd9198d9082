package cmd

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"msgctl/internal/config"
	"msgctl/internal/supervise"
)

// notForPools are the flags of consume that make no sense for a worker that is always started again.
var notForPools = []string{"listen", "until-empty"}

// poolPlanner turns the pools in the settings into command lines.
type poolPlanner struct {
	app   *app
	names []string // of the pools to run; all if there are none
	self  string
	dir   string // the current directory, with its links unresolved
}

func newPoolPlanner(app *app, names []string) (p *poolPlanner, err error) {
	p = &poolPlanner{app: app, names: names}
	p.self, err = os.Executable()
	if err == nil {
		p.dir, err = os.Getwd()
	}
	if err == nil {
		app.projectDir, err = filepath.Abs(app.projectDir)
	}
	return p, err
}

func (p *poolPlanner) read() (plans []supervise.Plan, err error) {
	app := p.app
	pools, err := config.LoadPools(config.Options{ProjectDir: app.projectDir, File: app.configFile, Env: app.env, LookupEnv: os.LookupEnv})
	if err != nil {
		return nil, err
	}
	for _, name := range p.names {
		if !slices.ContainsFunc(pools, func(pool config.Pool) bool { return pool.Name == name }) {
			return nil, fmt.Errorf("there is no pool %q: name one of the pools in %s, or none", name, config.FileName)
		}
	}
	if len(pools) == 0 {
		pools = []config.Pool{{Name: "all", Flags: []config.PoolFlag{{Name: "all", Value: "true"}}}}
	}
	for _, pool := range pools {
		if len(p.names) > 0 && !slices.Contains(p.names, pool.Name) {
			continue
		}
		args, err := p.arguments(pool)
		command := func() *exec.Cmd { return p.command(args) }
		plans = append(plans, supervise.Plan{Pool: pool.Name, Transports: pool.Transports, Command: command, Err: err})
	}
	return plans, nil
}

// arguments checks each key of a pool as consume would check the flag.
func (p *poolPlanner) arguments(pool config.Pool) ([]string, error) {
	args, known := []string{"consume", "--project-dir=" + p.app.projectDir}, newConsumeCommand(&app{}).Flags()
	p.app.flags.Visit(func(f *pflag.Flag) {
		if !slices.Contains([]string{"listen", "stop-timeout", "project-dir", "database-url", "listen-url"}, f.Name) {
			args = append(args, "--"+f.Name+"="+f.Value.String())
		}
	})
	for _, f := range pool.Flags {
		if known.Lookup(f.Name) == nil || slices.Contains(notForPools, f.Name) {
			return nil, fmt.Errorf("%s: a pool has no such key: give it transports, and flags of msgctl consume such as time_limit", f.Where)
		}
		if err := known.Lookup(f.Name).Value.Set(f.Value); err != nil {
			return nil, fmt.Errorf("%s: %w", f.Where, err)
		}
		args = append(args, "--"+f.Name+"="+f.Value)
	}
	return slices.Concat(args, []string{"--"}, pool.Transports), nil
}

func (p *poolPlanner) command(args []string) *exec.Cmd {
	cmd := exec.Command(p.self, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, p.app.stdout, p.app.stderr
	if _, err := os.Stat(p.dir); err != nil { // it was a release, and has been deleted
		cmd.Dir = p.app.projectDir
	}
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.ContainsFunc([]string{"listen", "until-empty", "stop-timeout"}, func(flag string) bool { return name == variableOf(flag) })
	})
	for _, name := range []string{"database-url", "listen-url"} { // ps would show their passwords
		if p.app.flags.Changed(name) {
			cmd.Env = append(cmd.Env, variableOf(name)+"="+p.app.flags.Lookup(name).Value.String())
		}
	}
	return cmd
}

// checkPools refuses a pool that has a mistake, or a transport that is not known.
// If the application has not answered, it may have more than its files show.
func checkPools(app *app, plans []supervise.Plan) error {
	for _, plan := range plans {
		if plan.Err != nil {
			return plan.Err
		} else if len(plan.Transports) == 0 || app.config.AskErr != nil {
			continue
		}
		if _, err := app.config.SelectToConsume(plan.Transports); err != nil {
			return fmt.Errorf("pool %q: %w", plan.Pool, err)
		}
	}
	return nil
}
