package files

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// variable is an environment variable, or why its value cannot be known.
type variable struct {
	value, source string
	err           error
}

// environment is the real variables, over those of the .env files.
type environment struct {
	dir  string
	name string // APP_ENV
	// committed is set if the name is the default, or comes from the file that every checkout has.
	committed bool
	real      func(string) (string, bool)
	files     map[string]variable
	// unreadable is why a file could not be read. It might have set any variable.
	unreadable error

	// deferred is set while files holds values whose references are yet to be filled in.
	deferred   bool
	order      []string // of the assignments
	overridden map[string]string
}

// maxFileSize is far more than settings need, and little enough to be parsed in a moment.
const maxFileSize = 4 << 20

// ReadFile reads a file of settings.
func ReadFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is past the limit of %d MiB", name, maxFileSize>>20)
	}
	return data, err
}

func readText(file string) (string, error) {
	data, err := ReadFile(file)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(unicode.BOMOverride(encoding.Nop.NewDecoder()), string(data))
	return text, err
}

// readEnvironment matches Dotenv::bootEnv. A name that is not empty stands in for a real APP_ENV.
func readEnvironment(dir, name, dotenvVersion string, real func(string) (string, bool)) (*environment, error) {
	e := &environment{dir: dir, files: map[string]variable{}, overridden: map[string]string{}, real: func(key string) (string, bool) {
		if key == "APP_ENV" && name != "" {
			return name, true
		}
		return real(key)
	}}
	current := func() string {
		v, _ := (&environment{real: e.real, files: e.resolved(), unreadable: e.unreadable}).lookup("APP_ENV")
		return cmp.Or(v.value, "dev")
	}
	if !e.readDump() {
		e.deferred = defersReferences(dotenvVersion)
		if !e.readFile(".env") {
			e.readFile(".env.dist")
		}
		if _, set := e.lookup("APP_ENV"); !set {
			e.files["APP_ENV"] = variable{value: "dev", source: "the default"}
		}
		inCheckout := e.files["APP_ENV"].source
		if current() != "test" {
			e.readFile(".env.local")
		}
		_, isReal := e.real("APP_ENV")
		e.committed = !isReal && e.files["APP_ENV"].source == inCheckout
		if env := current(); env != "local" {
			e.readFile(".env." + env)
			e.readFile(".env." + env + ".local")
		}
		e.files, e.deferred = e.resolved(), false
	}
	e.name = current()
	v, _ := e.lookup("APP_ENV")
	return e, v.err
}

// read returns a file of the project, and whether there is one.
func (e *environment) read(name string) (file, text string, found bool) {
	file = filepath.Join(e.dir, name)
	if info, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir() {
		return file, "", false
	}
	text, err := readText(file)
	if err != nil {
		e.unreadable = fmt.Errorf("%w: run msgctl as the application's user, or set real environment variables", err)
	} else if strings.ContainsRune(text, 0) {
		e.unreadable = fmt.Errorf("%s has NUL bytes: save it as UTF-8", file)
	}
	return file, text, true
}

func (e *environment) readFile(name string) bool {
	file, text, found := e.read(name)
	before := maps.Clone(e.files)
	e.readDotenv(file, text)
	e.noteOverridden(before)
	return found
}

const phpString = `'((?:[^'\\]|\\.)*)'`

var (
	dumpFrame = regexp.MustCompile(`(?s)^\s*<\?php(?:\s+|//[^\n]*|#[^\n]*|/\*.*?\*/)*return\s*(?:array\s*\(|\[)(.*)[)\]]\s*;\s*$`)
	dumpEntry = regexp.MustCompile(`(?s)\s*` + phpString + `\s*=>\s*` + phpString + `\s*,?\s*`)
)

// readDump reads the .env.local.php of "composer dump-env" as data, and reports
// whether it replaces the other files.
func (e *environment) readDump() bool {
	file, text, found := e.read(".env.local.php")
	if !found {
		return false
	}
	frame := dumpFrame.FindStringSubmatch(text)
	if frame == nil || strings.TrimSpace(dumpEntry.ReplaceAllString(frame[1], "")) != "" {
		e.unreadable = cmp.Or(e.unreadable, fmt.Errorf("%s is more than a list of strings, so it needs PHP: "+
			"write it again with composer dump-env, or set real environment variables", file))
		return true
	}
	unquote := strings.NewReplacer(`\\`, `\`, `\'`, `'`)
	dumped := map[string]variable{}
	for _, m := range dumpEntry.FindAllStringSubmatch(frame[1], -1) {
		dumped[unquote.Replace(m[1])] = variable{value: unquote.Replace(m[2]), source: file}
	}
	if real, set := e.real("APP_ENV"); set && dumped["APP_ENV"].value != "" && real != dumped["APP_ENV"].value {
		return false
	}
	e.files = dumped
	return true
}

func (e *environment) lookup(name string) (variable, bool) {
	if value, set := e.real(name); set {
		return variable{value: value, source: "the environment"}, true
	}
	if e.unreadable != nil {
		return variable{err: e.unreadable}, true
	}
	v, set := e.files[name]
	return v, set
}

// secret returns the file of Symfony's vault that holds a variable, or "".
func (e *environment) secret(name string) string {
	dir := filepath.Join(e.dir, "config/secrets", e.name)
	files, _ := os.ReadDir(dir) // most applications have no vault
	for _, file := range files {
		if strings.HasPrefix(file.Name(), e.name+"."+name+".") {
			return filepath.Join(dir, file.Name())
		}
	}
	return ""
}
