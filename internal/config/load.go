package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	_ "time/tzdata" // the binary is static, and may run where there is no zone database

	"golang.org/x/sys/unix"

	"msgctl/bridge"
	"msgctl/internal/config/tree"
	"msgctl/internal/symfony/files"
)

// FileName is the settings file in the project directory.
const FileName = "msgctl.yaml"

// Override is a top-level setting given by a flag or a variable.
type Override struct {
	Key, Value string
	Source     string // the flag or variable
}

// Options says where the settings come from.
type Options struct {
	ProjectDir string
	File       string // in place of FileName; it must exist
	Env        string // default: APP_ENV, else dev
	Overrides  []Override
	Handler    *Handler // beats every configured handler
	LookupEnv  func(string) (string, bool)
	Ask        Asker // nil to read only the files
	// ChangesMessages is set for a command that writes more than a pause or a stop. It is refused settings that would harm messages.
	ChangesMessages bool
	// Unattended is set for a command without a terminal, where nobody sees which environment it has fallen back to.
	Unattended bool

	asked   *asked
	appOnly bool // msgctl.yaml is read only to learn how to ask the application
}

// Load resolves the settings: the application's, then msgctl.yaml, then the overrides.
func Load(opts Options) (*Config, error) {
	opts.asked = &asked{}
	return loadAs(opts, "")
}

// AsInApplication returns the settings as the application has them, with nothing of msgctl's own over them.
func (c *Config) AsInApplication() (*Config, error) {
	opts := c.options
	opts.appOnly, opts.Overrides, opts.Handler, opts.ChangesMessages = true, nil, nil, false
	return loadAs(opts, c.dotenvVersion)
}

// loadAs does the work of Load. If version is not empty and composer.lock gives
// none, it reads the .env files as that version of Symfony does.
func loadAs(opts Options, version string) (*Config, error) {
	app, filesErr := files.Read(opts.ProjectDir, opts.Env, version, opts.LookupEnv)
	if app == nil {
		return nil, filesErr
	}
	if sign := app.SignOfProduction(); sign != "" && opts.Unattended {
		return nil, fmt.Errorf(
			`nobody has chosen the environment "dev", and %s shows that "prod" is in use here: pass --env prod or --env dev, or set APP_ENV`, sign)
	}
	l := loader{app: app, Config: &Config{
		Env: app.Env, Dir: app.Dir,
		Storage:    Storage{DefaultConnection: defaultConnection, connections: map[string]*Connection{}},
		Provenance: Provenance{Sources: Sources{}, options: opts, dotenvVersion: version},
		defaults:   defaults{handlerOverride: opts.Handler},
	}}
	own, err := readFile(opts, l.Env)
	if err != nil {
		return nil, cmp.Or(filesErr, err)
	}
	if file := bridge.Find(l.Dir); file != "" {
		l.bridge = &Handler{Kind: BridgeHandler, Args: []string{"php", "bin/console"}, Dir: l.Dir, Source: file}
	}
	l.askApplication(opts.Ask, own)
	if opts.appOnly {
		own = nil
	}
	for _, block := range app.Messenger {
		expandShortForms(block)
		l.appSettings = tree.Merge(l.appSettings, block)
	}
	if err := cmp.Or(filesErr, l.checkFiles(own)); err != nil && l.AskErr != nil {
		return nil, fmt.Errorf("%w, and %w", err, l.AskErr)
	} else if err != nil && !l.Answered() {
		return nil, err
	}
	l.own, l.settings = own, overlay(l.appSettings, own)
	for _, o := range opts.Overrides {
		value := &tree.Node{Kind: tree.Scalar, Key: o.Key, Source: o.Source, Text: strings.ReplaceAll(o.Value, "%", "%%")}
		l.settings = overlay(l.settings, &tree.Node{Kind: tree.Map, Items: []*tree.Node{value}})
	}

	l.readVersions()
	if err := l.readScalars(); err != nil {
		return nil, err
	}
	if version == "" && !l.settings.Get("symfony_version").Is(tree.Null) {
		return loadAs(opts, l.SymfonyVersion.String())
	}
	if err := cmp.Or(l.CheckBridge(), l.misplacedKey()); err != nil && opts.ChangesMessages {
		return nil, err
	} else if err != nil {
		l.Warnings = append(l.Warnings, err.Error())
		l.ChangeErr = err
	}
	l.readConnections()
	l.readRouting()
	l.readSecrets()
	if err := cmp.Or(l.readFork(), l.readTransports()); err != nil {
		return nil, err
	}
	return l.Config, nil
}

func readFile(opts Options, env string) (*tree.Node, error) {
	file := cmp.Or(opts.File, filepath.Join(opts.ProjectDir, FileName))
	data, err := files.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) && opts.File == "" {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the settings: %w: check the file, or name another with --config", err)
	}
	root, err := tree.Parse(file, data)
	if err != nil {
		return nil, err
	}
	base := &tree.Node{Kind: tree.Map}
	blocks := []*tree.Node{base}
	for _, n := range root.Entries() {
		if strings.HasPrefix(n.Key, "when@") {
			blocks = append(blocks, n)
		} else {
			base.Items = append(base.Items, n)
		}
	}
	// Every environment's block is checked, so that a mistake shows before production.
	for _, block := range blocks {
		expandShortForms(block)
		if err := topKeys.check(block); err != nil {
			return nil, err
		}
	}
	return overlay(base, root.Get("when@"+env)), nil
}

// overlay merges settings key by key, except that a handler is replaced whole.
func overlay(base, over *tree.Node) *tree.Node {
	merged := tree.Merge(base, over)
	if len(merged.Get("transports").Entries()) > maxTransports { // which is refused later
		return merged
	}
	paths := [][]string{{"handler"}}
	for _, t := range over.Get("transports").Entries() {
		paths = append(paths, []string{"transports", t.Key, "handler"})
	}
	for _, path := range paths {
		if h := over.Get(path...); h != nil {
			*merged.Get(path...) = *h
		}
	}
	return merged
}

// loader fills a Config from merged settings.
type loader struct {
	*Config
	app *files.App
	// appSettings is the application's framework.messenger, own is msgctl.yaml, and settings is the one with the other over it.
	appSettings, own, settings *tree.Node
}

func (l *loader) reader(sources Sources) *reader {
	return &reader{resolver: l.app.Resolver, sources: sources}
}

func (l *loader) readFork() error {
	r := l.reader(nil)
	if n := l.settings.Get("fork"); !n.Is(tree.Null) {
		l.Fork = new(r.enabled(n))
	}
	return r.err
}

func (l *loader) readVersions() {
	locked, err := files.Locked(l.Dir)
	if err != nil {
		l.Warnings = append(l.Warnings, err.Error())
	}
	// A branch such as dev-main leaves the version unknown.
	l.SymfonyVersion, err = ParseVersion(cmp.Or(locked["symfony/messenger"], locked["symfony/symfony"]))
	if err == nil {
		l.Sources["symfony_version"] = "composer.lock"
	} else if told, err := ParseVersion(l.Answer.Symfony); err == nil {
		l.SymfonyVersion, l.Sources["symfony_version"] = told, files.AnswerSource
	}
	major, _, _ := strings.Cut(strings.TrimPrefix(locked["doctrine/dbal"], "v"), ".")
	l.DBALVersion, _ = strconv.Atoi(major)
}

// CheckTimezone refuses to guess the zone in which Symfony before 6.3 writes its times.
func (c *Config) CheckTimezone() error {
	if !c.SymfonyVersion.Known() || c.SymfonyVersion.AtLeast(6, 3) || c.Sources["timezone"] != "" {
		return nil
	}
	return fmt.Errorf("on Symfony %s the queue's times are in PHP's own zone, which the application has not told: "+
		"set timezone in %s to PHP's date.timezone, such as UTC", c.SymfonyVersion, FileName)
}

func (l *loader) readScalars() error {
	r := l.reader(l.Sources)
	if n := l.settings.Get("symfony_version"); !n.Is(tree.Null) {
		var err error
		l.SymfonyVersion, err = ParseVersion(r.text(n))
		if err != nil {
			r.fail(n, "%w", err)
		}
	}
	zone := l.settings.Get("timezone")
	if zone.Is(tree.Null) && l.Answer.Timezone != "" {
		zone = &tree.Node{Kind: tree.Scalar, Key: "timezone", Path: "date.timezone", Source: files.AnswerSource, Text: l.Answer.Timezone}
	}
	l.Timezone = cmp.Or(r.text(zone), "UTC")
	// PostgreSQL reads CET, EET, MET and WET as fixed offsets, while PHP reads them as zones with summer time. Only Go knows "Local".
	var err error
	l.Location, err = time.LoadLocation(l.Timezone)
	if err != nil || slices.Contains([]string{"Local", "CET", "EET", "MET", "WET"}, l.Timezone) {
		r.fail(zone, "%q is not a time zone that PHP and PostgreSQL agree on: give a name such as UTC or Europe/Berlin", l.Timezone)
	}
	l.FailureTransport = r.text(l.settings.Get("failure_transport"))
	l.history = r.history(l.settings.Get("history"), nil)

	lazy := l.reader(nil)
	l.handler = lazy.handler(l.settings.Get("handler"), l.Dir)
	l.handlerErr = lazy.err
	for _, n := range cmp.Or(l.settings.Get("stop_worker_on_signals"), &tree.Node{}).Items {
		name := strings.TrimLeft(n.Text, `\`) // the text may come from a !php/const tag
		number, _ := strconv.Atoi(name)
		// Symfony uses SIGALRM for its keepalive
		if signal := cmp.Or(syscall.Signal(number), unix.SignalNum(name)); signal != 0 && signal != syscall.SIGALRM {
			l.StopSignals = append(l.StopSignals, signal)
		}
	}
	return r.err
}
