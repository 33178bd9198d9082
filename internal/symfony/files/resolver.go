package files

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"msgctl/internal/config/tree"
	"msgctl/internal/symfony"
)

// Patterns for Expand.
var (
	// Placeholders is Symfony's syntax: %parameter%, %env(...)% and %%.
	Placeholders = regexp.MustCompile(`%%|%[^%\s]+%`)
	// CommandPlaceholders leaves other percent signs to the shell: date +%s%N, ${x%%.*}.
	CommandPlaceholders = regexp.MustCompile(`%env\([\w:.]+\)%|%kernel\.\w+%`)
)

// maxSteps bounds one expansion, since parameters can multiply each other.
const maxSteps = 1000

// unsetError is what the default: processor catches.
type unsetError string

func (name unsetError) Error() string {
	return fmt.Sprintf("the environment variable %s is not set: set it, for real or in .env.local", string(name))
}

// Resolver expands placeholders, when a value is asked for and not before.
type Resolver struct {
	env        *environment
	parameters map[string]*tree.Node
	answered   map[string]symfony.Variable
	ownCommand bool // see Adopt
}

// expansion is one call of Expand.
type expansion struct {
	*Resolver
	sources []string
	open    []string // the parameters being expanded
	steps   int
}

// Expand replaces what pattern matches in text, and says where the parts came
// from. Errors never quote a value, which may hold a password.
func (r *Resolver) Expand(text string, pattern *regexp.Regexp) (value string, sources []string, err error) {
	x := expansion{Resolver: r}
	value, err = x.text(text, pattern)
	return value, x.sources, err
}

// Variable returns an environment variable, real, from a file or from the application, or "" if it is not set.
func (r *Resolver) Variable(name string) (value, source string, err error) {
	if _, found := r.answered[name]; found {
		if value, _, err := r.Expand("%env("+name+")%", Placeholders); err == nil {
			return value, AnswerSource, nil
		}
	}
	v, _ := r.env.lookup(name)
	return v.value, v.source, v.err
}

func (x *expansion) text(text string, pattern *regexp.Regexp) (_ string, failure error) {
	return pattern.ReplaceAllStringFunc(text, func(match string) string {
		if failure != nil {
			return ""
		}
		if match == "%%" {
			return "%"
		}
		var value any
		value, failure = x.placeholder(match[1:len(match)-1], strings.Contains(text, "@"))
		if failure != nil {
			return ""
		}
		part, ok := scalar(value)
		if !ok {
			failure = fmt.Errorf("%s is a list or a map, where text is needed: pick one value with the key processor", match)
		}
		return part
	}), failure
}

var plainParameter = regexp.MustCompile(`^[a-z]+[._][a-z_.]+$`)

func (x *expansion) placeholder(name string, mayBePassword bool) (any, error) {
	x.steps++
	if x.steps > maxSteps {
		return nil, fmt.Errorf("the value takes more than %d placeholders to resolve: write it out", maxSteps)
	}
	if inner, isEnv := strings.CutPrefix(name, "env("); isEnv && strings.HasSuffix(inner, ")") {
		return x.resolve(strings.TrimSuffix(inner, ")"))
	}
	if x.parameters[name] != nil {
		return x.parameter(name)
	}
	if mayBePassword && !plainParameter.MatchString(name) {
		return nil, errors.New("text between two percent signs names an unknown parameter: write each percent sign of a password as %%")
	}
	return nil, fmt.Errorf("the parameter %q is not in any YAML file: define it in config/services.yaml, or give the value in msgctl.yaml",
		name)
}

func (x *expansion) parameter(name string) (any, error) {
	if slices.Contains(x.open, name) {
		return nil, fmt.Errorf("the parameter %q refers to itself: break the circle", name)
	}
	x.open = append(x.open, name)
	defer func() { x.open = x.open[:len(x.open)-1] }()
	n := x.parameters[name]
	x.note(name, n.Source)
	switch {
	case n.Tag != "":
		return nil, n.Errorf("the tag %s needs PHP: give the value in msgctl.yaml", n.Tag)
	case n.Is(tree.Null):
		return nil, nil
	case n.Is(tree.Scalar):
		return x.text(n.Text, Placeholders)
	default:
		return n.Items, nil
	}
}

// variable looks where Symfony does: the environment, the vault, then the parameter env(NAME).
func (x *expansion) variable(name string) (any, error) {
	v, set := x.env.lookup(name)
	if file := x.env.secret(name); v.value == "" && v.err == nil && file != "" {
		return nil, fmt.Errorf("%s is in the secrets vault (%s), which needs PHP: "+
			"run msgctl setup-bridge or bin/console secrets:decrypt-to-local, or set it as a real environment variable", name, file)
	}
	switch fallback := "env(" + name + ")"; {
	case set:
		x.note(name, v.source)
		return v.value, v.err
	case x.parameters[fallback] != nil:
		return x.parameter(fallback)
	default:
		return nil, unsetError(name)
	}
}

func (x *expansion) note(name, source string) {
	if entry := name + " from " + source; source != "" && !slices.Contains(x.sources, entry) {
		x.sources = append(x.sources, entry)
	}
}
