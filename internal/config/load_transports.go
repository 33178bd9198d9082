package config

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"msgctl/internal/config/tree"
)

const (
	phpSerializer  = "messenger.transport.native_php_serializer"
	jsonSerializer = "messenger.transport.symfony_serializer"
)

func (l *loader) readTransports() error {
	nodes := l.settings.Get("transports").Entries()
	stated := l.FailureTransport
	if len(nodes) == 0 {
		l.FailureTransport = cmp.Or(stated, implicitFailureQueue)
		return nil
	}
	l.FailureTransport = cmp.Or(stated, FallbackFailureQueue)
	for _, n := range nodes {
		l.Transports = append(l.Transports, l.readTransport(n))
	}
	if stated != "" && l.Configured(stated) == nil {
		return l.settings.Get("failure_transport").Errorf("%w", l.unknownTransport(stated))
	}
	for i, n := range nodes {
		if err := l.link(l.Transports[i], n); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(l.Transports, func(t *Transport) bool { return t.Serializer != "" }) {
		for _, t := range l.Transports {
			t.Serializer = cmp.Or(t.Serializer, "php")
		}
	}
	for i, t := range l.Transports {
		for _, earlier := range l.Transports[:i] {
			if l.SameQueue(t, earlier) {
				l.Warnings = append(l.Warnings, fmt.Sprintf("transports %q and %q share the queue %q: give each its own queue_name, in the DSN or under options but not both", earlier.Name, t.Name, t.Queue.Name))
			}
		}
	}
	return l.refuseRelayCycles()
}

func (l *loader) readTransport(n *tree.Node) *Transport {
	t, r := l.newTransport(n.Key), l.reader()
	if n.Get("dsn").Is(tree.Null) {
		r.fail(n, "the transport has no dsn: add one, such as doctrine://default?queue_name=%s", n.Key)
	}
	l.readDSN(t, r, cmp.Or(n.Get("dsn"), n), n.Get("options"))

	retry := n.Get("retry_strategy")
	t.Retry = RetryStrategy{
		MaxRetries: int(r.integer(retry.Get("max_retries"), int64(t.Retry.MaxRetries), 0, math.MaxInt32)),
		Delay:      r.milliseconds(retry.Get("delay"), t.Retry.Delay),
		Multiplier: r.number(retry.Get("multiplier"), t.Retry.Multiplier, 1, math.MaxInt32),
		MaxDelay:   r.milliseconds(retry.Get("max_delay"), 0),
		Jitter:     r.number(retry.Get("jitter"), t.Retry.Jitter, 0, 1),
	}
	t.FailureTransport = cmp.Or(r.text(n.Get("failure_transport")), t.FailureTransport)
	t.Outbox = r.text(n.Get("outbox"))
	t.RelayTo = r.text(n.Get("relay_to", "transport"))
	t.Priority = int(r.integer(n.Get("priority"), 0, math.MinInt32, math.MaxInt32))
	t.MaxWait = r.duration(n.Get("max_wait"))
	t.Weight = r.number(n.Get("weight"), t.Weight, 0, math.MaxInt32)

	needsPHP := []*tree.Node{n.Get("claim_check"), n.Get("rate_limiter"), retry.Get("service")}
	serializer := cmp.Or(n.Get("serializer"), l.settings.Get("serializer", "default_serializer"))
	format := l.settings.Get("serializer", "symfony_serializer", "format")
	switch t.Serializer = r.text(serializer); {
	case t.Serializer == "":
	case t.Serializer == phpSerializer:
		t.Serializer = "php"
	case t.Serializer != jsonSerializer:
		needsPHP = append(needsPHP, serializer)
	case cmp.Or(r.text(format), "json") != "json":
		needsPHP = append(needsPHP, format)
	default:
		t.Serializer = "json"
	}
	if i := slices.IndexFunc(needsPHP, func(n *tree.Node) bool { return !n.Is(tree.Null) }); i >= 0 {
		t.NeedsPHP = needsPHP[i].Errorf("the setting needs the application's PHP code: leave transport %q to messenger:consume", t.Name)
	}
	t.Err = r.err

	lazy := l.reader()
	t.handler = lazy.handler(n.Get("handler"), l.dir)
	t.handlerErr = lazy.err
	return t
}

func (l *loader) readDSN(t *Transport, r *reader, dsnNode, optionsNode *tree.Node) {
	dsn := r.text(dsnNode)
	t.Kind, _, _ = strings.Cut(dsn, ":")
	switch {
	case r.err != nil || !strings.Contains(dsn, ":") || !plainWord.MatchString(t.Kind):
		t.Kind = "other"
		r.fail(dsnNode, "not a DSN: write it as in doctrine://default?queue_name=%s", t.Name)
	case t.Kind == Doctrine:
		if optionsNode.Is(tree.Scalar) || optionsNode.Is(tree.List) && len(optionsNode.Items) > 0 {
			r.fail(optionsNode, `expected a map in the form "name: value"`)
		}
		options := map[string]string{}
		for _, option := range optionsNode.Entries() {
			options[option.Key] = r.text(option)
		}
		var err error
		if t.Queue, err = ParseQueue(dsn, options); err != nil {
			r.fail(dsnNode, "%w", err)
		}
	case !t.InProcess():
		r.fail(dsnNode, "this version of msgctl does not support %s transports: name only doctrine:// ones", t.Kind)
	}
}

// link checks the names by which a transport refers to others. An outbox given
// as a DSN becomes the transport <name>.outbox, as in Symfony 8.2.
func (l *loader) link(t *Transport, n *tree.Node) error {
	if strings.Contains(t.Outbox, ":") && l.Configured(t.Outbox) == nil {
		t.Outbox = t.Name + ".outbox"
		if l.Configured(t.Outbox) != nil {
			return n.Get("outbox").Errorf("a DSN here creates the transport %q, which exists: name that transport instead", t.Outbox)
		}
		dsn := *n.Get("outbox")
		dsn.Key = "dsn"
		outbox := l.readTransport(&tree.Node{Kind: tree.Map, Key: t.Outbox, Items: []*tree.Node{&dsn}})
		outbox.Retry, outbox.FailureTransport = t.Retry, t.FailureTransport
		l.Transports = append(l.Transports, outbox)
	}
	for _, ref := range [][2]string{{"failure_transport", t.FailureTransport}, {"outbox", t.Outbox}, {"relay_to", t.RelayTo}} {
		if at, name := n.Get(ref[0]), ref[1]; t.Err == nil && !at.Is(tree.Null) && l.Configured(name) == nil {
			return at.Errorf("%w", l.unknownTransport(name))
		}
	}
	return nil
}

// RelayTargets returns the transports to which t forwards.
func (c *Config) RelayTargets(t *Transport) []*Transport {
	return slices.DeleteFunc(slices.Clone(c.Transports), func(target *Transport) bool {
		return target.Outbox != t.Name && target.Name != t.RelayTo
	})
}

func (c *Config) refuseRelayCycles() error {
	cleared := map[*Transport]bool{}
	var follow func(path []*Transport, next *Transport) error
	follow = func(path []*Transport, next *Transport) error {
		if i := slices.IndexFunc(path, func(t *Transport) bool { return t == next || c.SameQueue(t, next) }); i >= 0 {
			var names []string
			for _, t := range path[i:] {
				names = append(names, t.Name)
			}
			return fmt.Errorf("the relay %s -> %s leads back to the queue that it starts from: change relay_to, outbox or a queue_name", strings.Join(names, " -> "), next.Name)
		}
		if cleared[next] {
			return nil
		}
		// Another name for the same queue forwards the same rows.
		for _, alias := range c.Transports {
			if alias != next && !c.SameQueue(alias, next) {
				continue
			}
			for _, target := range c.RelayTargets(alias) {
				if err := follow(append(path, next), target); err != nil {
					return err
				}
			}
		}
		cleared[next] = true
		return nil
	}
	for _, t := range c.Transports {
		if err := follow(nil, t); err != nil {
			return err
		}
	}
	return nil
}
