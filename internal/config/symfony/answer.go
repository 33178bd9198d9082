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
	Real  []byte // the real variable that it starts from, as PHP has it
}

// Adopt puts the application's own word in the place of what its files say. With
// ownCommand, it was asked through a command of the user's, which may have changed its environment.
func (a *App) Adopt(answer *Answer, ownCommand bool) error {
	root, err := tree.FromJSON(AnswerSource, json.NewDecoder(bytes.NewReader(answer.Settings)))
	if err != nil {
		return err
	}
	a.Messenger, a.DBAL, a.MessengerInPHP, a.DBALInPHP, a.UnfollowedImport = nil, nil, "", "", ""
	a.answered, a.ownCommand = answer.Variables, ownCommand
	return a.apply(root, "")
}

// resolve is process, unless the application has given the value. A variable that the user's
// command sets for PHP alone must never move a queue, so with such a command our own reading comes first.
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
