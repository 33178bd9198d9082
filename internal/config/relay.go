package config

import (
	"fmt"
	"slices"
	"strings"
)

// IsRelayed reports whether t is an outbox, even if its targets skip it in this environment.
func (c *Config) IsRelayed(t *Transport) bool {
	return t.RelayTo != "" || slices.ContainsFunc(c.Transports, func(target *Transport) bool { return target.Outbox == t.Name })
}

// RelayTargets returns the transports to which t forwards. A target that exists only inside PHP skips its outbox.
func (c *Config) RelayTargets(t *Transport) []*Transport {
	return slices.DeleteFunc(slices.Clone(c.Transports), func(target *Transport) bool {
		return (target.Outbox != t.Name || target.InProcess()) && target.Name != t.RelayTo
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
			return fmt.Errorf("the relay %s -> %s leads back to the queue that it starts from: change relay_to, outbox or a queue_name",
				strings.Join(names, " -> "), next.Name)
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
