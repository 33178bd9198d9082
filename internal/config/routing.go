package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"msgctl/internal/config/tree"
)

// Route sends the messages of a class, interface or namespace to transports.
type Route struct {
	Class      string
	Transports []string
	IsOwn      bool // msgctl.yaml gives it
}

// RoutesOf returns the transports to which a type is sent. The application's word counts, unless msgctl.yaml has a route for
// the type. The settings alone cannot tell of a class's parents, interfaces and attributes.
func (c *Config) RoutesOf(messageType string) ([]string, error) {
	route := c.routeOf(messageType)
	if c.App == nil || route.IsOwn {
		return route.Transports, nil
	}
	senders, err := c.App.Senders(cmp.Or(c.Answer.Types[messageType], messageType))
	switch {
	case err != nil:
		return nil, fmt.Errorf("ask the application where it sends %s: %w: name a transport", messageType, err)
	case senders == nil:
		return route.Transports, nil
	default:
		return senders, nil
	}
}

// routeOf returns the route of a type's own name, else of its nearest namespace, else of "*".
func (c *Config) routeOf(messageType string) Route {
	for _, key := range typePatterns(messageType) {
		if i := slices.IndexFunc(c.Routing, func(r Route) bool { return r.Class == key && len(r.Transports) > 0 }); i >= 0 {
			return c.Routing[i]
		}
	}
	return Route{}
}

// IsReadByApp reports whether the application can be asked about a transport's messages, and is the one that decodes them.
func (c *Config) IsReadByApp(t *Transport) bool {
	return c.App != nil && t.InApp && !c.HasOtherHandler(t)
}

// Converts reports whether the application can turn the messages of one transport into those of another.
func (c *Config) Converts(from, to *Transport) bool { return c.App != nil && from.InApp && to.InApp }

// typePatterns returns the names that match a type in the settings, the closest first.
func typePatterns(messageType string) []string {
	patterns := []string{messageType}
	for i := len(messageType) - 1; i > 0; i-- {
		if messageType[i] == '\\' {
			patterns = append(patterns, messageType[:i+1]+"*")
		}
	}
	return append(patterns, "*")
}

// Entrance returns the transport to which a new message for t is written: its outbox, if it has one.
func (c *Config) Entrance(t *Transport) (*Transport, error) {
	entrance := t
	if t.Outbox != "" {
		entrance = c.Configured(t.Outbox)
	}
	switch {
	case t.InProcess():
		return nil, fmt.Errorf("transport %q is %s, which exists only inside a PHP process: name one that stores messages", t.Name, t.Kind)
	case t.ConsumeErr != nil: // its outbox or serializer may be the value that is not known
		return nil, t.ConsumeErr
	case entrance.Err != nil || entrance.ConsumeErr != nil:
		return nil, cmp.Or(entrance.Err, entrance.ConsumeErr)
	case t.ClassErr != nil || entrance.ClassErr != nil:
		return nil, cmp.Or(t.ClassErr, entrance.ClassErr)
	case strings.HasSuffix(entrance.Queue.Name, UndecodableSuffix):
		return nil, fmt.Errorf("no worker reads %q: name another transport", t.Name)
	}
	return entrance, nil
}

// expandRoutes makes each entry a plain list, which an overlay replaces whole.
func expandRoutes(settings *tree.Node) {
	for _, route := range settings.Get("routing").Entries() {
		if senders := route.Get("senders"); senders != nil {
			route.Kind, route.Text, route.Items = senders.Kind, senders.Text, senders.Items
		}
	}
}

// readRouting leaves a name that cannot be resolved as it is written, to be refused when it is used.
func (l *loader) readRouting() {
	for _, n := range l.settings.Get("routing").Entries() {
		route := Route{Class: n.Key, Transports: []string{}, IsOwn: l.own.Get("routing", n.Key) != nil}
		for _, sender := range append([]*tree.Node{n}, n.Items...) {
			if name := cmp.Or(l.reader(nil).text(sender), sender.Text); sender.Is(tree.Scalar) && !slices.Contains(route.Transports, name) {
				route.Transports = append(route.Transports, name)
			}
		}
		l.Routing = append(l.Routing, route)
	}
	l.IdentityStamps = l.reader(l.Sources).enabled(l.settings.Get("identity_stamps"))
	// An application before Symfony 8.2 would not boot with identity_stamps or outbox, so either key shows that it has the new stamps.
	l.HasNewStamps = l.SymfonyVersion.AtLeast(8, 2) || l.IdentityStamps ||
		slices.ContainsFunc(l.appSettings.Get("transports").Entries(), func(t *tree.Node) bool { return t.Get("outbox") != nil })
}
