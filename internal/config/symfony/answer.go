package symfony

import (
	"bytes"
	"encoding/json"
	"strings"

	"msgctl/internal/config/tree"
)

// AnswerSource is where a value came from if the application itself has given it.
const AnswerSource = "the application"

// Answer is what the bridge's command msgctl:settings says. It holds secrets.
type Answer struct {
	Settings  json.RawMessage          // in the shape of the YAML files, placeholders included
	Variables map[string]answeredValue // by what stands inside %env()%
	Types     map[string]string        // the class of each serializedTypeName
	Symfony   string
	Directory string // of the project, as PHP sees it
	// ReplacedBy is another directory, from which messenger:stop-workers has been run.
	ReplacedBy string `json:"replaced_by"`
}

type answeredValue struct {
	Value []byte
	Real  []byte // the real environment variable behind the expression, as PHP sees it
}

// Adopt replaces the settings from the application's files with the application's own answer. ownCommand is set if the
// application was asked through a command that the user configured, which may have changed PHP's environment.
func (a *App) Adopt(answer *Answer, ownCommand bool) error {
	root, err := tree.FromJSON(AnswerSource, json.NewDecoder(bytes.NewReader(answer.Settings)))
	if err != nil {
		return err
	}
	a.Messenger, a.DBAL, a.MessengerInPHP, a.DBALInPHP, a.UnfollowedImport = nil, nil, "", "", ""
	a.answered, a.ownCommand = answer.Variables, ownCommand
	return a.apply(root, "")
}

// resolve returns the value of an %env()% expression: the application's answer if there is one, and otherwise the result of
// process. A command that the user configured may set a variable for PHP alone, and that must never move a queue. With such a
// command, the answer therefore counts only if process fails and PHP saw the same real variable as msgctl does.
func (x *expansion) resolve(expression string) (any, error) {
	told, found := x.answered[expression]
	name := expression[strings.LastIndexByte(expression, ':')+1:]
	if !found || x.ownCommand {
		value, err := x.process(expression)
		if real, _ := x.env.real(name); !found || err == nil || real != string(told.Real) {
			return value, err
		}
	}
	x.note(name, AnswerSource)
	return string(told.Value), nil
}
