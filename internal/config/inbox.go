package config

import (
	"cmp"
	"math"
	"strings"
	"time"

	"msgctl/internal/config/tree"
)

// DefaultInboxTable is the table_name of Symfony's inbox.
const DefaultInboxTable Table = "messenger_inbox"

const defaultRetention = 7 * 24 * time.Hour

// Inbox is where a transport records the messages that it has handled.
type Inbox struct {
	Consumer   string // the transport's name
	Connection string
	Table      Table
	Retention  time.Duration
	// Keys gives, by message type, the field of the payload that stands in for the message id.
	Keys map[string]string
	// Native is set if the application records the transport itself, as from Symfony 8.2.
	Native bool
}

// TransportsOn returns the transports to which the application can send inside a transaction on a connection.
func (c *Config) TransportsOn(connection string) (names []string) {
	for _, t := range c.Transports {
		to := cmp.Or(c.Configured(t.Outbox), t)
		if t.InProcess() || to.InProcess() || to.Kind == Doctrine && to.Err == nil && to.Queue.Connection == connection {
			names = append(names, t.Name)
		}
	}
	return names
}

func (l *loader) readInbox(t *Transport, r *reader, n *tree.Node) {
	native := l.reader(nil).enabled(l.appSettings.Get("transports", t.Name, "inbox"))
	own := l.reader(nil) // the inbox's keys must not be noted in the transport's Sources
	if !own.enabled(n) && own.err == nil {
		if native {
			r.fail(n, "the application keeps this inbox itself, and would go on recording: turn the inbox off there")
		}
		return
	}
	t.Sources["inbox"] = n.Source
	in := &Inbox{
		Consumer: t.Name, Native: native, Keys: map[string]string{},
		Connection: cmp.Or(own.text(n.Get("connection")), l.DefaultConnection),
		Table:      cmp.Or(Table(own.text(n.Get("table_name"))), DefaultInboxTable),
		Retention:  cmp.Or(own.duration(n.Get("retention")), defaultRetention),
	}
	if err := in.Table.check(); err != nil {
		own.fail(n.Get("table_name"), "%w", err)
	}
	if in.Retention < time.Second || in.Retention > math.MaxInt32*time.Second {
		own.fail(n.Get("retention"), "give from 1 to %d seconds", math.MaxInt32)
	}
	if checkQueueName(t.Name) != nil {
		own.fail(n, "the inbox stores the transport's name in %d characters: shorten it", maxQueueName)
	}
	keys := n.Get("key")
	if !keys.Is(tree.Map) && !keys.Is(tree.Null) {
		own.fail(keys, `expected a map from message types to fields, as in {App\ImportOrder: idempotencyKey}`)
	}
	for _, entry := range keys.Entries() {
		field := own.text(entry)
		in.Keys[strings.TrimPrefix(entry.Key, `\`)] = field
		if field == "" {
			own.fail(entry, "name the field of the payload that holds the key")
		}
	}
	t.Inbox, t.InboxErr, r.err = in, own.err, cmp.Or(r.err, own.err)
}
