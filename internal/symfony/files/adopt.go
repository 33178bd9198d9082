package files

import (
	"bytes"
	"encoding/json"
	"strings"

	"msgctl/internal/config/tree"
	"msgctl/internal/symfony"
)

// AnswerSource is where a value came from if the application itself has given it.
const AnswerSource = "the application"

// Adopt replaces the settings from the application's files with the application's own answer. ownCommand is set if the
// application was asked through a command that the user configured, which may have changed PHP's environment.
func (a *App) Adopt(answer *symfony.Answer, ownCommand bool) error {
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
