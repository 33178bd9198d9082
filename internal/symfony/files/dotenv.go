package files

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	assignment  = regexp.MustCompile(`^[ \t]*(?:export[ \t]+)?(_*[A-Za-z]\w*)([ \t]*=)`)
	malformed   = regexp.MustCompile(`^[^\w#\n]*(?:export[ \t]+)?(_*[A-Za-z]\w*)`)
	emptyValue  = regexp.MustCompile(`^[ \t]*(?:#.*)?(?:\n|$)`)
	doubleQuote = regexp.MustCompile(`(?s)^"((?:[^"\\]|\\.)*)"`)
	singleQuote = regexp.MustCompile(`^'([^']*)'`)
	// reference is $NAME, ${NAME}, ${NAME:-default} or the start of $(command), with the backslashes before it.
	reference = regexp.MustCompile(`(\\*)\$(?:(\()|(\{)?(_*[A-Za-z]\w*)?(:[-=][^}]*)?(\})?)`)
)

// readDotenv adds a file's variables, as Symfony's Dotenv reads them. A line
// that it cannot read spoils only its own variable.
func (e *environment) readDotenv(file, text string) {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	for line := 1; text != ""; {
		_, rest, _ := strings.Cut(text, "\n")
		if m := assignment.FindStringSubmatch(text); m != nil {
			v := variable{source: fmt.Sprintf("%s:%d", file, line)}
			value, after, err := e.dotenvValue(text[len(m[0]):])
			if m[2] != "=" {
				err = errors.New(`has a space before "=": remove it`)
			}
			if err != nil {
				v.err = fmt.Errorf("%s: %s %w", v.source, m[1], err)
			} else {
				v.value, rest = value, after
			}
			e.files[m[1]], e.order = v, append(e.order, m[1])
		} else if m := malformed.FindStringSubmatch(text); m != nil {
			e.files[m[1]] = variable{err: fmt.Errorf("%s:%d: %s is not of the form NAME=value, "+
				"or an invisible character precedes it: type the line again", file, line, m[1])}
		}
		line += strings.Count(text[:len(text)-len(rest)], "\n")
		text = rest
	}
}

// dotenvValue reads a value's quoted and bare parts, and returns the text after its line.
func (e *environment) dotenvValue(text string) (value, rest string, err error) {
	if m := emptyValue.FindString(text); m != "" || text == "" {
		return "", text[len(m):], nil
	}
	if text[0] == ' ' || text[0] == '\t' {
		return "", "", errors.New(`has a space after "=": remove it`)
	}
	for text != "" && text[0] != '\n' {
		var part string
		if m := singleQuote.FindStringSubmatch(text); m != nil {
			part, text = m[1], text[len(m[0]):]
			if e.deferred {
				part = escapeLiteral(part)
			}
		} else if m := doubleQuote.FindStringSubmatch(text); m != nil {
			part, err = e.expand(strings.NewReplacer(`\"`, `"`, `\r`, "\r", `\n`, "\n").Replace(m[1]))
			text = text[len(m[0]):]
		} else if text[0] == '"' || text[0] == '\'' {
			err = errors.New("has a quote that is never closed: close it")
		} else {
			var bare string
			bare, text = barePart(text)
			part, err = e.expand(bare)
			if strings.ContainsAny(bare, " \t") && !strings.Contains(bare, "$") {
				err = errors.New("has spaces in its value: put it in quotes")
			}
		}
		if err != nil {
			return "", "", err
		}
		value += part
	}
	return value, strings.TrimPrefix(text, "\n"), nil
}

// barePart reads up to a quote or the end of the line. A "#" starts a comment only after a space.
func barePart(text string) (part, rest string) {
	var out []byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '#' && i > 0 && (text[i-1] == ' ' || text[i-1] == '\t'):
			line, _, _ := strings.Cut(text, "\n")
			return strings.TrimRight(string(out), " \t"), text[len(line):]
		case c == '\n' || c == '"' || c == '\'':
			return strings.TrimRight(string(out), " \t"), text[i:]
		case c == '\\' && i+1 < len(text) && (text[i+1] == '"' || text[i+1] == '\''):
			i++
		}
		out = append(out, text[i])
	}
	return strings.TrimRight(string(out), " \t"), ""
}

// maxExpansion bounds one value, since variables can multiply each other.
const maxExpansion = 1 << 20

// expand fills in the references in a part of a value, unless that is left until every file has been read.
func (e *environment) expand(part string) (string, error) {
	if e.deferred {
		return markEscapedDollars(part), nil
	}
	find := func(name string) variable {
		v, _ := e.lookup(name)
		return v
	}
	part, err := interpolate(part, find, e.files)
	return strings.ReplaceAll(part, `\\`, `\`), err
}

// interpolate replaces each reference by what find returns. ${NAME:=default} adds to assigned.
func interpolate(text string, find func(name string) variable, assigned map[string]variable) (_ string, err error) {
	size := 0
	text = reference.ReplaceAllStringFunc(text, func(match string) string {
		m := reference.FindStringSubmatch(match)
		backslashes, command, opening, name, fallback, closing := m[1], m[2], m[3], m[4], m[5], m[6]
		switch {
		case len(backslashes)%2 == 1:
			return match[1:]
		case command != "":
			err = errors.New("runs a command with $(...), which msgctl never does: set it as a real environment variable")
			return ""
		case name == "":
			return match
		case opening != "" && closing == "":
			err = errors.New(`has a "${" that is never closed: close it`)
			return ""
		}
		v := find(name)
		if v.err != nil {
			err = fmt.Errorf("needs %w", v.err)
		}
		if v.value == "" && fallback != "" {
			v.value = fallback[2:]
			if strings.ContainsAny(v.value, `'"{$`) {
				err = fmt.Errorf(`has a quote, "{" or "$" in the default of %s: write a plain default`, name)
			} else if fallback[1] == '=' {
				assigned[name] = v
			}
		}
		size += len(v.value)
		if size > maxExpansion {
			err = errors.New("expands to more than 1 MiB: write it out")
			return ""
		}
		if opening == "" {
			v.value += closing
		}
		return backslashes + v.value
	})
	return text, err
}
