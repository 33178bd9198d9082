package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // the binary is static, and may run where there is no zone database

	"msgctl/internal/config/tree"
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
}

// Load resolves the settings: the file, then its when@ block, then the overrides.
func Load(opts Options) (*Config, error) {
	dir, err := filepath.Abs(opts.ProjectDir)
	if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() {
		return nil, fmt.Errorf("the project directory %q does not exist: correct --project-dir", opts.ProjectDir)
	}
	appEnv, _ := opts.LookupEnv("APP_ENV")
	c := &Config{Env: cmp.Or(opts.Env, appEnv, "dev"), handlerOverride: opts.Handler, connections: map[string]*Connection{}}
	settings, err := readFile(opts, c.Env)
	if err != nil {
		return nil, err
	}
	for _, o := range opts.Overrides {
		value := &tree.Node{Kind: tree.Scalar, Key: o.Key, Source: o.Source, Text: strings.ReplaceAll(o.Value, "%", "%%")}
		settings = overlay(settings, &tree.Node{Kind: tree.Map, Items: []*tree.Node{value}})
	}

	l := loader{Config: c, dir: dir, settings: settings, placeholders: placeholders{
		lookupEnv:  opts.LookupEnv,
		parameters: map[string]string{"kernel.environment": c.Env, "kernel.project_dir": dir},
	}}
	if err := l.readScalars(); err != nil {
		return nil, err
	}
	l.readConnections()
	if err := l.readTransports(); err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(dir, "config/packages/messenger.yaml")); err == nil && len(c.Transports) == 0 {
		c.Warnings = append(c.Warnings, "this version of msgctl does not read config/packages/messenger.yaml, so each name means a queue_name: list the transports in "+FileName)
	}
	return c, nil
}

func readFile(opts Options, env string) (*tree.Node, error) {
	file := cmp.Or(opts.File, filepath.Join(opts.ProjectDir, FileName))
	data, err := os.ReadFile(file)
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
	dir          string
	settings     *tree.Node
	placeholders placeholders
}

func (l *loader) reader() *reader { return &reader{placeholders: l.placeholders} }

func (l *loader) readScalars() error {
	r := l.reader()
	if n := l.settings.Get("symfony_version"); !n.Is(tree.Null) {
		var err error
		if l.SymfonyVersion, err = parseVersion(r.text(n)); err != nil {
			r.fail(n, "%w", err)
		}
	}
	zone := l.settings.Get("timezone")
	l.Timezone = cmp.Or(r.text(zone), "UTC")
	// PostgreSQL reads these four as fixed offsets, and PHP as zones with summer time.
	if _, err := time.LoadLocation(l.Timezone); err != nil || slices.Contains([]string{"Local", "CET", "EET", "MET", "WET"}, l.Timezone) {
		r.fail(zone, "%q is not a time zone that PHP and PostgreSQL agree on: give a name such as UTC or Europe/Berlin", l.Timezone)
	}
	l.FailureTransport = r.text(l.settings.Get("failure_transport"))

	lazy := l.reader()
	l.handler = lazy.handler(l.settings.Get("handler"), l.dir)
	l.handlerErr = lazy.err
	return r.err
}

func (l *loader) readConnections() {
	for _, n := range l.settings.Get("connections").Entries() {
		l.addConnection(n.Key, cmp.Or(n.Get("url"), n), n.Get("listen_url"))
	}
	named := l.settings.Get("connections", DefaultConnection)
	url := cmp.Or(l.settings.Get("database_url"), named.Get("url"))
	if value, _ := l.placeholders.lookupEnv("DATABASE_URL"); url.Is(tree.Null) && value != "" {
		// Symfony's recipe reads the variable through resolve:, so "%%" in it is one percent sign.
		value = strings.ReplaceAll(strings.ReplaceAll(value, "%%", "%"), "%", "%%")
		url = &tree.Node{Kind: tree.Scalar, Source: "DATABASE_URL", Text: value}
	}
	if !url.Is(tree.Null) {
		l.addConnection(DefaultConnection, url, cmp.Or(l.settings.Get("listen_url"), named.Get("listen_url")))
	}
}

func (l *loader) addConnection(name string, url, listenURL *tree.Node) {
	r := l.reader()
	database := func(n *tree.Node) Database {
		d, err := ParseDatabaseURL(r.text(n), n.Where())
		r.err = cmp.Or(r.err, err)
		return d
	}
	conn := &Connection{Name: name, Database: database(url)}
	if r.text(listenURL) != "" {
		conn.Listen = new(database(listenURL))
	}
	conn.err = r.err
	l.connections[name] = conn
}
