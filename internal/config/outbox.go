package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"msgctl/internal/config/tree"
)

// linkOutbox settles who writes to a transport's outbox. An outbox given as a DSN becomes the transport <name>.outbox, as in Symfony 8.2.
func (l *loader) linkOutbox(t *Transport, n *tree.Node) error {
	if t.Outbox == "" {
		return nil
	}
	inApp := l.appSettings.Get("transports", t.Name)
	t.ByBundle = inApp != nil && inApp.Get("outbox").Is(tree.Null)
	if t.ByBundle && l.Console == nil {
		return n.Get("outbox").Errorf("without the bridge, the application would go on sending to %q directly: run msgctl setup-bridge", t.Name)
	}
	if !strings.Contains(t.Outbox, ":") || l.Configured(t.Outbox) != nil {
		return nil
	}
	t.Outbox = t.Name + ".outbox"
	if l.Configured(t.Outbox) != nil {
		return n.Get("outbox").Errorf("a DSN here creates the transport %q, which exists: name that transport instead", t.Outbox)
	}
	dsn := *n.Get("outbox")
	dsn.Key = "dsn"
	outbox := l.readTransport(&tree.Node{Kind: tree.Map, Key: t.Outbox, Items: []*tree.Node{&dsn}})
	outbox.Retry, outbox.FailureTransport, outbox.InApp = t.Retry, t.FailureTransport, t.InApp && !t.ByBundle
	outbox.Signing, outbox.AppSigns = t.Signing, t.AppSigns
	if t.Signing.Required && len(l.secrets) == 0 {
		outbox.NeedsPHP, outbox.RelayErr = t.NeedsPHP, t.NeedsPHP
	}
	l.Transports = append(l.Transports, outbox)
	return nil
}

// CheckOutboxes reports a disagreement with the bundle, which read msgctl.yaml when the application's container was compiled.
func (c *Config) CheckOutboxes() error {
	if c.App == nil {
		return nil
	}
	describe := func(outbox string) string {
		if outbox == "" {
			return "no outbox"
		}
		return fmt.Sprintf("the outbox %q", outbox)
	}
	for _, name := range slices.Concat(c.Names(), slices.Sorted(maps.Keys(c.Answer.Outboxes))) {
		var ours string
		if t := c.Configured(name); t != nil && t.ByBundle {
			ours = t.Outbox
		}
		if theirs := c.Answer.Outboxes[name]; ours != theirs {
			return fmt.Errorf("transport %q has %s for msgctl, and %s in the application: "+
				"keep the setting in the project's %s, and run php bin/console cache:clear", name, describe(ours), describe(theirs), FileName)
		}
	}
	return nil
}

// UnguardedRelays returns the transports with relay_to that Symfony's worker would still consume, because the bundle has not read that key.
func (c *Config) UnguardedRelays() (names []string) {
	for _, t := range c.Transports {
		if c.App != nil && t.InApp && t.RelayTo != "" && !slices.Contains(c.Answer.Relays, t.Name) {
			names = append(names, t.Name)
		}
	}
	return names
}

// misplacedKey explains a key of Symfony 8.2 in the files of an application that does not know it, or returns nil.
func (l *loader) misplacedKey() error {
	isOlder := l.SymfonyVersion.Known() && !l.SymfonyVersion.AtLeast(8, 2)
	if l.Answered() || !isOlder && l.AskErr == nil {
		return nil
	}
	for _, t := range l.appSettings.Get("transports").Entries() {
		for _, key := range []string{"outbox", "inbox"} {
			if n := t.Get(key); n != nil && !l.SymfonyVersion.AtLeast(8, 2) {
				return n.Errorf("Symfony knows this key only from 8.2 on, and does not start with it before that: "+
					"move it to transports.%s in %s", t.Key, FileName)
			}
		}
	}
	return nil
}
