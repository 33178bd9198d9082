package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"msgctl/internal/config/tree"
	"msgctl/internal/symfony"
)

// Console returns a bridge's command as the way to ask its application.
func (h *Handler) Console() symfony.Console { return symfony.Console{Dir: h.Dir, Command: h.Command} }

// AskFunc asks the application, through its console, for its settings and for the values of further %env()% expressions.
type AskFunc func(console symfony.Console, env string, variables []string) (*symfony.Answer, error)

// once remembers the first answer.
func (ask AskFunc) once() AskFunc {
	if ask == nil {
		return nil
	}
	var answer *symfony.Answer
	var err error
	return func(console symfony.Console, env string, variables []string) (*symfony.Answer, error) {
		if answer == nil && err == nil {
			answer, err = ask(console, env, variables)
		}
		return answer, err
	}
}

// askApplication asks the application for its settings, if it has the bridge. Without an answer, the settings that were
// read from its files stay in force, and AskErr says why.
func (l *loader) askApplication(ask AskFunc, own *tree.Node) {
	l.Console = l.bridge
	if l.bridge == nil || ask == nil {
		return
	}
	for _, n := range append([]*tree.Node{own}, own.Get("transports").Entries()...) {
		r := l.reader(nil)
		if n.Get("handler", BridgeHandler) != nil && l.Console == l.bridge {
			h := r.handler(n.Get("handler"), l.Dir)
			if r.err == nil {
				l.Console = h
			}
		}
	}
	answer, err := ask(l.Console.Console(), l.Env, append(variablesIn(own), "APP_SECRET", "DATABASE_URL"))
	if err == nil {
		err = l.app.Adopt(answer, l.Console != l.bridge)
	}
	if err == nil {
		l.Answer = *answer
	} else {
		l.AskErr = fmt.Errorf("the application did not tell its settings: %w", err)
	}
}

var envPlaceholder = regexp.MustCompile(`%env\(([\w:.-]+)\)%`)

func variablesIn(n *tree.Node) (expressions []string) {
	if n == nil {
		return nil
	}
	for _, m := range envPlaceholder.FindAllStringSubmatch(n.Text, -1) {
		expressions = append(expressions, m[1])
	}
	for _, child := range n.Items {
		expressions = append(expressions, variablesIn(child)...)
	}
	return slices.Compact(expressions)
}

// checkFiles reports why the files cannot stand in for an application that has not answered.
func (l *loader) checkFiles(own *tree.Node, toWrite bool) error {
	retyped := slices.ContainsFunc(own.Get("transports").Entries(), func(t *tree.Node) bool { return t.Text != "" || t.Get("dsn") != nil })
	switch file := l.app.MessengerInPHP; {
	case retyped:
	case file != "" && l.AskErr != nil:
		return fmt.Errorf("%s: framework.messenger is configured in a file that needs PHP: "+
			"until the application starts, repeat its transports and failure_transport in %s", file, FileName)
	case file != "":
		return fmt.Errorf("%s: framework.messenger is configured in a file that needs PHP: "+
			"run msgctl setup-bridge, or repeat its transports and failure_transport in %s", file, FileName)
	case l.AskErr == nil:
	case len(l.appSettings.Get("transports").Entries()) == 0:
		return errors.New("the application's files name no transport, but a bundle or a PHP file may")
	case toWrite && l.app.UnfollowedImport != "":
		return fmt.Errorf("%s imports files that only PHP can find, which may change where messages go", l.app.UnfollowedImport)
	}
	return nil
}
