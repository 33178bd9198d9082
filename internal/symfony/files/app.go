// Package files reads an application's YAML, .env files and composer.lock, as
// Symfony's kernel would. It runs nothing, and says so where only PHP could tell.
package files

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"msgctl/internal/config/tree"
)

// App is what an application's files say. A directory without any gives an empty one.
type App struct {
	*Resolver
	Dir string // absolute
	Env string
	// Messenger and DBAL are the blocks of framework.messenger and doctrine.dbal, in the order in which they apply.
	Messenger, DBAL []*tree.Node
	Secret          *tree.Node // framework.secret
	// MessengerInPHP and DBALInPHP name a file that configures them in PHP or XML.
	MessengerInPHP, DBALInPHP string
	// UnfollowedImport names a file in PHP or XML that imports others, which may configure either.
	UnfollowedImport string

	loading []string // the files being read, to stop circles of imports
}

var (
	// A file is parsed only if it matches relevantYAML or relevantXML, so that a mistake in an unrelated file cannot fail a command.
	relevantYAML   = regexp.MustCompile(`\b(messenger|dbal|parameters|imports|secret)['"]?\s*:`)
	relevantXML    = regexp.MustCompile(`\b(messenger|dbal|import)\b`)
	messengerInPHP = regexp.MustCompile(
		`->\s*messenger\s*\(|['"]messenger['"]\s*(?:=>|\]\s*[=\[])|extension\(\s*['"]messenger['"]|\bMessengerConfig\b`)
	dbalInPHP   = regexp.MustCompile(`->\s*dbal\s*\(|['"]dbal['"]\s*(?:=>|\]\s*[=\[])`)
	importInPHP = regexp.MustCompile(`->\s*import\s*\(`)
	braces      = regexp.MustCompile(`\{([^{}]*)\}`)
)

// Read reads the application in dir. An env that is not empty overrides APP_ENV.
// version is that of Symfony, for an application whose composer.lock does not give it. It may be empty.
// If only a file of the configuration cannot be read, it returns the App too, for Adopt.
func Read(dir, env, version string, lookupEnv func(string) (string, bool)) (*App, error) {
	absolute, err := filepath.Abs(dir)
	if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() {
		return nil, fmt.Errorf("the project directory %q does not exist: correct --project-dir", dir)
	}
	locked, _ := Locked(dir) // the caller reads the file too, and reports the error
	environment, err := readEnvironment(dir, env, cmp.Or(locked["symfony/dotenv"], locked["symfony/symfony"], version), lookupEnv)
	if err != nil {
		return nil, fmt.Errorf("APP_ENV is not known, so pass --env, or mend this: %w", err)
	}
	a := &App{Dir: absolute, Env: environment.name, Resolver: &Resolver{env: environment, parameters: map[string]*tree.Node{}}}
	debug, _, _ := a.Variable("APP_DEBUG")
	for name, value := range map[string]string{
		"kernel.environment": a.Env, "kernel.runtime_environment": a.Env, "kernel.project_dir": absolute,
		"kernel.debug": strconv.FormatBool(Truthy(cmp.Or(debug, strconv.FormatBool(a.Env != "prod")))),
	} {
		a.parameters[name] = &tree.Node{Kind: tree.Scalar, Text: strings.ReplaceAll(value, "%", "%%")}
	}

	config := filepath.Join(dir, "config")
	err = errors.Join(
		a.importFiles(filepath.Join(config, "packages"), "*"),
		a.importFiles(filepath.Join(config, "packages", a.Env), "*"),
		a.importFiles(config, "services.*"),
		a.importFiles(config, "services_"+a.Env+".*"))
	for _, block := range slices.Concat(a.Messenger, a.DBAL) {
		a.inlineParameters(block, 0)
		normalizeKeys(block, 0)
	}
	return a, err
}

// SignOfProduction returns a file which shows that the project runs in "prod",
// if the environment is "dev" only because nobody has chosen one.
func (a *App) SignOfProduction() string {
	if a.Env != "dev" || !a.env.committed {
		return ""
	}
	for _, sign := range []string{".env.prod.local", "var/cache/prod"} {
		if _, err := os.Stat(filepath.Join(a.Dir, sign)); err == nil {
			return sign
		}
	}
	return ""
}

// importFiles reads the files of a directory whose names match a pattern, in order.
func (a *App) importFiles(dir, pattern string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: run msgctl as the application's user", err)
	}
	for _, entry := range entries {
		if matches, _ := filepath.Match(pattern, entry.Name()); matches && !entry.IsDir() && entry.Name()[0] != '.' {
			if err := a.importFile(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *App) importFile(file string) error {
	extension := filepath.Ext(file)
	if !slices.Contains([]string{".yaml", ".yml", ".php", ".xml"}, extension) || slices.Contains(a.loading, file) {
		return nil
	}
	text, err := readText(file)
	if err != nil {
		return fmt.Errorf("%w: run msgctl as the application's user", err)
	}
	switch {
	case extension == ".php":
		a.noteUnread(file, messengerInPHP.MatchString(text), dbalInPHP.MatchString(text), importInPHP.MatchString(text))
		return nil
	case extension == ".xml" && relevantXML.MatchString(text):
		has, err := elementsOf(text)
		if err != nil {
			return fmt.Errorf("%s: %w: correct the file", file, err)
		}
		a.noteUnread(file, has[messengerElement], has[dbalElement], has[importElement])
		return nil
	case extension == ".xml" || !relevantYAML.MatchString(text):
		return nil
	}
	root, err := tree.Parse(file, []byte(text))
	if err != nil {
		return err
	}
	a.loading = append(a.loading, file)
	defer func() { a.loading = a.loading[:len(a.loading)-1] }()
	for _, block := range []*tree.Node{root, root.Get("when@" + a.Env)} {
		if err := a.apply(block, filepath.Dir(file)); err != nil {
			return err
		}
	}
	return nil
}

// noteUnread notes what a file that only PHP can read has in it.
func (a *App) noteUnread(file string, messenger, dbal, imports bool) {
	if messenger {
		a.MessengerInPHP = file
	}
	if dbal {
		a.DBALInPHP = file
	}
	if imports {
		a.UnfollowedImport = file
	}
}

func (a *App) apply(block *tree.Node, dir string) error {
	if imports := block.Get("imports"); imports.Is(tree.List) {
		for _, item := range imports.Items {
			resource, _, _ := a.Expand(cmp.Or(item.Get("resource"), item).Text, Placeholders)
			if err := a.importResource(resource, dir); err != nil {
				return err
			}
		}
	}
	for _, n := range block.Get("parameters").Entries() {
		a.parameters[n.Key] = n
	}
	a.Secret = cmp.Or(block.Get("framework", "secret"), a.Secret)
	// Since Symfony 8.2, messenger may stand at the top.
	for _, n := range []*tree.Node{block.Get("framework", "messenger"), block.Get("messenger")} {
		if n.Is(tree.Map) {
			a.Messenger = append(a.Messenger, n)
		}
	}
	if n := block.Get("doctrine", "dbal"); n.Is(tree.Map) {
		a.DBAL = append(a.DBAL, n)
	}
	return nil
}

// importResource reads a file, a directory or a glob. A bundle's own files
// ("@AcmeBundle/...") are found only by PHP, and match nothing here.
func (a *App) importResource(resource, dir string) (err error) {
	if m := braces.FindStringSubmatchIndex(resource); m != nil {
		for choice := range strings.SplitSeq(resource[m[2]:m[3]], ",") {
			err = errors.Join(err, a.importResource(resource[:m[0]]+choice+resource[m[1]:], dir))
		}
		return err
	}
	if !filepath.IsAbs(resource) {
		resource = filepath.Join(dir, resource)
	}
	if info, err := os.Stat(resource); err == nil && info.IsDir() && resource != dir {
		resource = filepath.Join(resource, "*")
	}
	files, _ := filepath.Glob(resource)
	for _, file := range files {
		err = errors.Join(err, a.importFile(file))
	}
	return err
}

// inlineParameters replaces a value that is just "%name%" by that parameter, if it is a map or a list.
func (a *App) inlineParameters(n *tree.Node, depth int) {
	const maxDepth = 6 // deeper than any key that we read
	if p := a.parameters[strings.Trim(n.Text, "%")]; p != nil && n.Text == "%"+p.Key+"%" && len(p.Items) > 0 {
		n.Kind, n.Text, n.Items = p.Kind, "", p.Items
	}
	for _, child := range n.Items {
		if depth < maxDepth {
			a.inlineParameters(child, depth+1)
		}
	}
}

// normalizeKeys reads failure-transport as failure_transport, as Symfony's Config
// component does. The names of transports and connections keep their spelling.
func normalizeKeys(n *tree.Node, depth int) {
	for _, child := range n.Entries() {
		if named := n.Key == "transports" || n.Key == "connections"; !named && !strings.Contains(child.Key, "_") {
			child.Key = strings.ReplaceAll(child.Key, "-", "_")
		}
		if depth < 3 && !slices.Contains([]string{"options", "routing", "buses"}, child.Key) {
			normalizeKeys(child, depth+1)
		}
	}
}

// Locked returns the versions of the packages in composer.lock, if there is one.
func Locked(dir string) (versions map[string]string, err error) {
	file, text, found := (&environment{dir: dir}).read("composer.lock")
	var lock struct {
		Packages []struct{ Name, Version string }
	}
	if err := json.Unmarshal([]byte(text), &lock); found && err != nil {
		return nil, fmt.Errorf("%s cannot be read as JSON, so the Symfony version is unknown: set symfony_version", file)
	}
	versions = map[string]string{}
	for _, p := range lock.Packages {
		versions[p.Name] = p.Version
	}
	return versions, nil
}
