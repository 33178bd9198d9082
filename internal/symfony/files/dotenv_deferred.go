package files

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// defersReferences reports whether a version of symfony/dotenv fills in references
// only after it has read every file. An unknown version is taken to be a current one.
func defersReferences(version string) bool {
	var major, minor, patch int
	if n, _ := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d.%d", &major, &minor, &patch); n < 2 {
		return true
	} else if first, changed := map[[2]int]int{{6, 4}: 34, {7, 4}: 6, {8, 0}: 6}[[2]int{major, minor}]; changed {
		return n == 2 || patch >= first
	}
	return major >= 8
}

// Until its references are filled in, a value has each literal "\" doubled, and a NUL byte for each literal "$".
var (
	escapeLiteral   = strings.NewReplacer(`\`, `\\`, "$", "\x00").Replace
	unescapeLiteral = strings.NewReplacer(`\\`, `\`, "\x00", "$").Replace
	escapedDollar   = regexp.MustCompile(`\\\\|\\\$`)
)

func markEscapedDollars(text string) string {
	return escapedDollar.ReplaceAllStringFunc(text, func(match string) string { return strings.Replace(match, `\$`, "\x00", 1) })
}

// maxPasses is Symfony's limit.
const maxPasses = 5

// resolved returns the variables of the files that have been read so far, with their references filled in.
// As in Symfony, each pass replaces a reference by the text that its variable had after the pass before.
func (e *environment) resolved() map[string]variable {
	if !e.deferred {
		return e.files
	}
	values, assigned := maps.Clone(e.files), map[string]variable{}
	for name := range values { // so that a mistake is reported where it stands, and not where it is used
		if v := e.fill(name, e.files, map[string]variable{}); v.err != nil {
			values[name] = v
		}
	}
	for range maxPasses {
		next := maps.Clone(values)
		for _, name := range e.order {
			next[name] = e.fill(name, values, assigned)
		}
		values = next
	}
	for name, v := range values {
		if slices.ContainsFunc(reference.FindAllStringSubmatch(v.value, -1), func(m []string) bool { return m[4] != "" }) {
			v.err = fmt.Errorf("%s: %s leads to a circle of references, or too long a chain: write it out", v.source, name)
		}
		v.value = unescapeLiteral(v.value)
		values[name] = v
	}
	return values
}

// fill makes one pass over a variable.
func (e *environment) fill(name string, values, assigned map[string]variable) variable {
	v := values[name]
	value, err := interpolate(v.value, func(other string) variable {
		if value, set := e.real(other); set {
			return variable{value: escapeLiteral(value)}
		} else if other == name &&
			strings.Contains(e.files[name].value, name) { // a variable that refers to itself gets the text of the first file that set it
			return variable{value: strings.ReplaceAll(e.overridden[name], "$", "\x00")}
		}
		return cmp.Or(assigned[other], values[other])
	}, assigned)
	v.value = value
	if err != nil {
		v.value, v.err = "", fmt.Errorf("%s: %s %w", v.source, name, err)
	}
	return v
}

// noteOverridden remembers the values that a file has replaced for the first time.
func (e *environment) noteOverridden(before map[string]variable) {
	for name, old := range before {
		if e.files[name].source != old.source {
			e.overridden[name] = cmp.Or(e.overridden[name], old.value)
		}
	}
}
