package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"msgctl/bridge"
	"msgctl/internal/config/tree"
	"msgctl/internal/symfony"
	"msgctl/internal/symfony/files"
)

// Console returns a bridge's command as the way to ask its application.
func (h *Handler) Console() symfony.Console { return symfony.Console{Dir: h.Dir, Command: h.Command} }

// Asker makes the symfony.Application of a project, and asks it for its settings and for the values of further %env()% expressions.
type Asker func(console symfony.Console, env string, variables []string) (*symfony.Application, *symfony.Answer, error)

// asked remembers what the application has said, since the settings may be loaded more than once.
type asked struct {
	app    *symfony.Application
	answer *symfony.Answer
	err    error
	found  map[string]symfony.Place
}

func (a *asked) places(tables map[string][]string, patience time.Duration) map[string]symfony.Place {
	if a.found == nil && len(tables) > 0 {
		a.found = a.app.Places(tables, patience)
	}
	places := maps.Clone(a.found)
	maps.DeleteFunc(places, func(name string, _ symfony.Place) bool { return tables[name] == nil })
	return places
}

// askApplication asks the application for its settings, if it has the bridge. Without an answer, the settings that were
// read from its files stay in force, and AskErr says why.
func (l *loader) askApplication(ask Asker, own *tree.Node) {
	l.Console = l.bridge
	if locked, _ := files.Locked(l.Dir); l.bridge == nil && locked["msgctl/bundle"] != "" {
		l.Warnings = append(l.Warnings, `the bundle is installed, but not enabled: add Msgctl\MsgctlBundle to config/bundles.php`)
	}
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
	said := l.options.asked
	if said.answer == nil && said.err == nil {
		said.app, said.answer, said.err = ask(l.Console.Console(), l.Env, append(variablesIn(own), "APP_SECRET", "DATABASE_URL"))
	}
	err := said.err
	if err == nil {
		err = l.app.Adopt(said.answer, l.Console != l.bridge)
	}
	if err != nil {
		l.AskErr = fmt.Errorf("the application did not tell its settings: %w", err)
		return
	}
	l.Answer = *said.answer
	if l.CheckBridge() == nil {
		l.App = said.app
	}
}

// CheckBridge refuses a bundle of another protocol. What it has said of the settings is still good for reading.
func (c *Config) CheckBridge() error {
	if !c.Answered() || c.Answer.Protocol == bridge.Protocol {
		return nil
	}
	return fmt.Errorf("the application's bridge is from another release of msgctl, and speaks protocol %d in place of %d: %s",
		c.Answer.Protocol, bridge.Protocol, bridge.Update)
}

// applyAnswer completes a transport of the application's, whose DSN is not overridden, with what the container has built.
func (l *loader) applyAnswer(t *Transport, r *reader, dsn *tree.Node) {
	built := l.Answer.Built[t.Name]
	switch {
	case l.AskErr != nil && l.options.ChangesMessages:
		t.Err = fmt.Errorf("%w (to use transport %q without the application, give its dsn in %s)", l.AskErr, t.Name, FileName)
	case t.Err != nil:
	case built.Error != "":
		t.ClassErr = fmt.Errorf("the application could not build transport %q (%s), so it is not known what that is: "+
			"see php bin/console messenger:stats, or give its dsn in %s", t.Name, built.Error, FileName)
	case built.Class != "" && !t.InProcess():
		t.Class = built.Class
		t.ClassErr = fmt.Errorf("transport %q is the application's own class %s, which msgctl would bypass: "+
			"leave it to Symfony, or give its dsn in %s if that does no harm", t.Name, built.Class, FileName)
	case built.DSN != "":
		real, notifies := *dsn, t.Queue.UseNotify
		real.Text = strings.ReplaceAll(built.DSN, "%", "%%")
		l.readDSN(t, r, &real, nil)
		t.Queue.UseNotify, t.Err = notifies, r.err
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
func (l *loader) checkFiles(own *tree.Node) error {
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
	}
	return nil
}
