package config

import (
	"maps"
	"slices"
	"strings"

	"msgctl/internal/config/tree"
)

// keys describes the keys that a map in msgctl.yaml may have.
type keys map[string]key

type key struct {
	keys    keys // of a map with fixed keys
	each    keys // of each value in a map keyed by name
	appOnly bool // part of Symfony's format, but only the application acts on it
}

var (
	appOnly     = key{appOnly: true}
	historyKeys = key{keys: keys{"enabled": {}, "retention": {}, "fields": {}}}
	handlerKeys = key{keys: keys{
		ExecHandler: {}, WorkerHandler: {}, BridgeHandler: {},
		HTTPHandler: {keys: keys{"url": {}, "secret": {}}}, SQLHandler: {keys: keys{"statement": {}, "connection": {}}},
	}}

	transportKeys = keys{
		"dsn": {}, "options": {}, "serializer": {}, "failure_transport": {}, "outbox": {}, "priority": {}, "max_wait": {}, "weight": {},
		"retry_strategy": {keys: keys{"max_retries": {}, "delay": {}, "multiplier": {}, "max_delay": {}, "jitter": {}, "service": {}}},
		"rate_limiter":   {}, "claim_check": {}, "default_type": {}, "check_durability": {},
		"handler":  handlerKeys,
		"relay_to": {keys: keys{"transport": {}, "routing_key": {}}},
		"inbox":    {keys: keys{"enabled": {}, "connection": {}, "table_name": {}, "retention": {}, "key": {}}},
		"sign":     {}, "alarm": {keys: keys{"max_age": {}, "max_count": {}, "max_runtime": {}}},
		"history": historyKeys, "timeout": {}, "breaker": {keys: keys{"enabled": {}, "after": {}}}, "every_worker": {},
		"key": {}, "fair": {}, "ordered": {keys: keys{"enabled": {}, "on_failure": {}}},
		"limits": {keys: keys{"concurrency": {}, "rate": {}, "per_key": {keys: keys{"concurrency": {}, "rate": {}}}}},
	}
	topKeys = keys{
		"database_url": {}, "listen_url": {}, "symfony_version": {}, "timezone": {}, "failure_transport": {},
		"connections": {each: keys{"url": {}, "listen_url": {}}},
		"transports":  {each: transportKeys},
		"handler":     handlerKeys, "history": historyKeys, "pools": {}, "fork": {},
		"serializer": {keys: keys{
			"default_serializer": {}, "signing_secret": {},
			"symfony_serializer": {keys: keys{"format": {}, "context": {}}},
		}},
		"routing": {}, "buses": appOnly, "default_bus": appOnly, "identity_stamps": appOnly,
		"stop_worker_on_signals": appOnly, "reset_on_message": appOnly, "reject_redelivered_messages": appOnly,
		"deduplication": appOnly, "enabled": appOnly,
	}
)

// check refuses the first key under n that is unknown or cannot be honoured.
func (known keys) check(n *tree.Node) error {
	if !n.Is(tree.Map) && !n.Is(tree.Null) {
		return n.Errorf("expected a map with keys from: %s", strings.Join(known.usable(), ", "))
	}
	for _, child := range n.Entries() {
		k, found := known[child.Key]
		switch {
		case child.Path == "framework" || child.Path == "messenger":
			return child.Errorf("unknown key: write the keys of framework.messenger at the top level")
		case !found:
			return child.Errorf("unknown key: %s", suggest(child.Key, known.usable()))
		case k.appOnly:
			return child.Errorf("only the application acts on this setting, and it does not look for it here: move it to messenger.yaml")
		case k.keys != nil:
			if err := k.keys.check(child); err != nil {
				return err
			}
		case k.each != nil && !child.Is(tree.Map) && !child.Is(tree.Null):
			return child.Errorf(`expected a map in the form "name: value"`)
		case k.each != nil:
			for _, named := range child.Entries() {
				if err := k.each.check(named); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (known keys) usable() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(known)), func(name string) bool { return known[name].appOnly })
}

// expandShortForms rewrites "name: value" as the map that it stands for, so
// that an overlay's short form replaces only that one value.
func expandShortForms(settings *tree.Node) {
	for _, t := range settings.Get("transports").Entries() {
		t.Expand("dsn")
		t.Get("retry_strategy").Expand("service")
		t.Get("relay_to").Expand("transport")
		t.Get("inbox").Expand("enabled")
		t.Get("ordered").Expand("enabled")
		t.Get("history").Expand("enabled")
		t.Get("breaker").Expand("enabled")
		expandHandler(t.Get("handler"))
	}
	expandHandler(settings.Get("handler"))
	settings.Get("history").Expand("enabled")
	expandRoutes(settings)
	for _, c := range settings.Get("connections").Entries() {
		c.Expand("url")
	}
}
