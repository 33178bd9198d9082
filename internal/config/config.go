// Package config resolves msgctl's settings. It connects to nothing, and leaves asking the application to its caller.
//
// A mistake in the shape of a file fails Load. A value that cannot be resolved
// or honoured fails only the commands that need it, when they ask for it.
package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/agnivade/levenshtein"

	"msgctl/internal/symfony"
)

const (
	// FallbackFailureQueue keeps failures when no configured transport takes them.
	FallbackFailureQueue = "msgctl_failed"

	defaultConnection    = "default"
	implicitFailureQueue = "failed"
)

// Config is the resolved settings.
type Config struct {
	Env string
	Dir string // of the project, absolute
	Platform
	Storage
	// Transports are the configured ones, in order. With none, a name means
	// that queue of messenger_messages.
	Transports []*Transport
	Routing    []Route
	Provenance

	// Console runs the application's commands. It is nil without the bridge.
	Console *Handler
	// Fork says whether the bridge's slots are forked, where that is safe. With nil, they are if there are several.
	Fork *bool
	defaults
}

// Platform is what the application runs on.
type Platform struct {
	SymfonyVersion Version
	DBALVersion    int // Doctrine DBAL's major version; 0 if unknown
	IdentityStamps bool
	// HasNewStamps is set if the application is known to have the stamps of Symfony 8.2.
	HasNewStamps bool
	StopSignals  []syscall.Signal // the application's stop_worker_on_signals
}

// Storage is where and how messages are stored.
type Storage struct {
	DefaultConnection string
	Timezone          string         // of the times stored in queue tables
	Location          *time.Location // of Timezone
	// FailureTransport names the transport that takes failures by default.
	FailureTransport string
	connections      map[string]*Connection
	schemas          map[string]map[string]string // by connection and table, as Locate needs them
	connectionsErr   error                        // why the application may have connections that are missing here
}

// Provenance is where the settings come from, and what is doubtful about them.
type Provenance struct {
	Sources Sources // of the values above
	// Answer is what the application has told. If it is zero, the application's files were
	// read, and AskErr says why if the application was asked and failed to answer.
	Answer symfony.Answer
	AskErr error
	// App answers further questions. It is nil unless the application has answered, in this msgctl's protocol.
	App *symfony.Application
	// Warnings are doubts that do not stop a command.
	Warnings []string
	// ChangeErr is a doubt which stops only a command that changes messages.
	ChangeErr     error
	options       Options // with which it was loaded
	dotenvVersion string
}

// defaults apply to every transport that has no setting of its own.
type defaults struct {
	handler         *Handler // for transports without their own
	handlerErr      error
	history         *History // for transports without their own
	handlerOverride *Handler // from a flag or variable: beats every other
	secrets         []string // that sign messages
	bridge          *Handler // if the application has the bridge
}

// Answered reports whether the application itself has told its settings.
func (c *Config) Answered() bool { return c.Answer.Settings != nil }

// Transport returns the transport of that name, or says why it cannot be used.
func (c *Config) Transport(name string) (*Transport, error) {
	if t := c.Configured(name); t != nil {
		return t, t.Err
	}
	if name == FallbackFailureQueue && len(c.Transports) > 0 {
		return c.fallback(), nil
	}
	if strings.Contains(name, "://") || len(c.Transports) > 0 {
		return nil, c.unknownTransport(name)
	}
	t := c.newTransport(name)
	t.Queue.Name, t.Signing.Failures = name, name == c.FailureTransport
	if err := checkQueueName(name); err != nil {
		return nil, fmt.Errorf("transport %.200q: %w", name, err)
	}
	return t, nil
}

// TransportAt returns a transport for the queue that a doctrine:// DSN names.
func (c *Config) TransportAt(dsn string) (*Transport, error) {
	queue, err := ParseQueue(dsn, nil)
	t := c.newTransport(queue.Name)
	t.Queue = queue
	c.locate(&t.Queue)
	if i := slices.IndexFunc(c.Transports, func(other *Transport) bool { return c.SameQueue(t, other) }); i >= 0 && err == nil {
		return c.Transports[i], nil
	}
	return t, err
}

// QueueBeside returns a transport for another queue in a transport's table.
func (c *Config) QueueBeside(t *Transport, name string) *Transport {
	other := c.newTransport(name)
	other.Queue = t.Queue
	other.Queue.Name = name
	return other
}

// Configured returns the configured transport of that name, or nil.
func (c *Config) Configured(name string) *Transport {
	for _, t := range c.Transports {
		if t.Name == name {
			return t
		}
	}
	return nil
}

// Names returns the names of the configured transports, in order.
func (c *Config) Names() []string {
	names := make([]string, len(c.Transports))
	for i, t := range c.Transports {
		names[i] = t.Name
	}
	return names
}

func (c *Config) unknownTransport(name string) error {
	if strings.Contains(name, "://") { // it may hold a password
		return errors.New("a DSN stands where a transport's name belongs: give it a name under transports, and use that")
	}
	return fmt.Errorf("transport %q is not configured: %s", name, suggest(name, c.Names()))
}

// Connection returns the database connection of that name.
func (c *Config) Connection(name string) (*Connection, error) {
	conn, found := c.connections[name]
	switch {
	case found:
		return conn, conn.err
	case c.connectionsErr != nil:
		return nil, c.connectionsErr
	case name == c.DefaultConnection:
		return nil, errors.New("no database is configured: set DATABASE_URL, or database_url in msgctl.yaml")
	default:
		return nil, fmt.Errorf("connection %q is not configured: add its URL under connections in msgctl.yaml", name)
	}
}

// Connections returns the names of all the connections.
func (c *Config) Connections() []string { return slices.Sorted(maps.Keys(c.connections)) }

// ConnectionsInUse returns the names of the connections that hold a queue.
func (c *Config) ConnectionsInUse() []string {
	if len(c.Transports) == 0 {
		return []string{c.DefaultConnection}
	}
	var names []string
	for _, t := range c.Transports {
		if t.Kind == Doctrine && t.Err == nil && !slices.Contains(names, t.Queue.Connection) {
			names = append(names, t.Queue.Connection)
		}
	}
	return names
}

// CheckListen reports a listen_url that cannot be used.
func (c *Config) CheckListen() error {
	for _, name := range c.ConnectionsInUse() {
		if conn, _ := c.Connection(name); conn != nil && conn.ListenErr != nil {
			return conn.ListenErr
		}
	}
	return nil
}

// SameQueue reports whether two transports store their messages in one place.
func (c *Config) SameQueue(a, b *Transport) bool {
	if a.Broker != nil && b.Broker != nil {
		return samePlace(a.Broker.Address(), b.Broker.Address())
	}
	return a.Kind == Doctrine && b.Kind == Doctrine && a.Err == nil && b.Err == nil && a.Queue.Name == b.Queue.Name && c.SameTable(a, b)
}

// SameStore reports whether a crash that empties one of two transports would empty the other too: they are on one broker, or in one table.
func (c *Config) SameStore(a, b *Transport) bool {
	if a.Broker != nil && b.Broker != nil {
		return samePlace(a.Broker.Server(), b.Broker.Server())
	}
	return c.SameTable(a, b)
}

// SameTable reports whether two transports are queues of one table. A move between them is as safe as leaving a message where it is.
func (c *Config) SameTable(a, b *Transport) bool {
	return a.Broker == nil && b.Broker == nil && a.Queue.Table.Key() == b.Queue.Table.Key() &&
		c.SameDatabase(a.Queue.Connection, b.Queue.Connection)
}

// SameDatabase reports whether two connections lead to one database.
func (c *Config) SameDatabase(a, b string) bool {
	x, errX := c.Connection(a)
	y, errY := c.Connection(b)
	return a == b || errX == nil && errY == nil && samePlace(x.Database.String(), y.Database.String())
}

// Select resolves the arguments of a command. As in Symfony 8.1, an argument that
// names no configured transport is a regular expression over their names.
func (c *Config) Select(patterns []string) ([]*Transport, error) {
	return c.selectAmong(patterns, slices.Clone)
}

// SelectToConsume is Select for a worker.
func (c *Config) SelectToConsume(patterns []string) ([]*Transport, error) {
	return c.selectAmong(patterns, c.withoutStrayFailures)
}

func (c *Config) selectAmong(patterns []string, narrow func(matches []string) []string) ([]*Transport, error) {
	var selected []*Transport
	for _, pattern := range patterns {
		names := []string{pattern}
		if re, err := regexp.Compile("^(?:" + pattern + ")$"); err == nil && c.Configured(pattern) == nil {
			if matches := slices.DeleteFunc(c.Names(), func(name string) bool { return !re.MatchString(name) }); len(matches) > 0 {
				names = narrow(matches)
			}
		}
		for _, name := range names {
			t, err := c.Transport(name)
			if err != nil && (t == nil || !c.LeftToSymfony(t)) {
				return nil, err
			}
			if !slices.ContainsFunc(selected, func(other *Transport) bool { return other.Name == name }) {
				selected = append(selected, t)
			}
		}
	}
	return selected, nil
}

// withoutStrayFailures leaves out the failure transports that a pattern has caught beside other transports.
// A failed message runs only on request.
func (c *Config) withoutStrayFailures(names []string) []string {
	if others := slices.DeleteFunc(slices.Clone(names), c.TakesFailures); len(others) > 0 {
		return others
	}
	return names
}

// suggest says what to write in place of an unknown word.
func suggest(word string, known []string) string {
	best, bestDistance := "", 3
	for _, candidate := range known {
		if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf("did you mean %q?", best)
	case len(known) == 0:
		return "add it under transports in msgctl.yaml"
	default:
		return "use one of " + strings.Join(known, ", ")
	}
}
