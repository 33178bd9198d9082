package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// placeholders expands Symfony's %env(NAME)% and %parameter% in values.
type placeholders struct {
	lookupEnv  func(string) (string, bool)
	parameters map[string]string
}

var (
	placeholder = regexp.MustCompile(`%%|%[^%\s]+%`)
	// commandPlaceholder leaves other percent signs to the shell: date +%s%N, ${x%%.*}.
	commandPlaceholder = regexp.MustCompile(`%env\([\w:.]+\)%|%kernel\.\w+%`)
)

// expand replaces what pattern matches. Errors never quote the text, which may hold a password.
func (p placeholders) expand(text string, pattern *regexp.Regexp) (string, error) {
	var failure error
	out := pattern.ReplaceAllStringFunc(text, func(match string) string {
		value, err := p.value(match[1 : len(match)-1])
		if failure == nil {
			failure = err
		}
		return value
	})
	return out, failure
}

func (p placeholders) value(name string) (string, error) {
	if name == "" {
		return "%", nil
	}
	if inner, isEnv := strings.CutPrefix(name, "env("); isEnv && strings.HasSuffix(inner, ")") {
		return p.env(strings.TrimSuffix(inner, ")"))
	}
	if value, found := p.parameters[name]; found {
		return value, nil
	}
	return "", errors.New("text between two percent signs names an unknown parameter: write a literal percent sign as %%")
}

func (p placeholders) env(expression string) (string, error) {
	processor, rest, found := strings.Cut(expression, ":")
	if !found {
		value, set := p.lookupEnv(expression)
		if !set {
			return "", fmt.Errorf("the environment variable %s is not set: set it", expression)
		}
		return value, nil
	}
	switch processor {
	case "string", "int", "float":
		return p.env(rest)
	case "resolve":
		value, err := p.env(rest)
		if err != nil {
			return "", err
		}
		return placeholders{parameters: p.parameters, lookupEnv: func(string) (string, bool) { return "", false }}.expand(value, placeholder)
	default:
		return "", fmt.Errorf("this version of msgctl does not support the env processor %q: use a plain %%env(NAME)%%", processor)
	}
}
