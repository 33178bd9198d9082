package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Locate returns a table's name with the schema in which the application finds it, if a plain connection would look elsewhere.
func (s *Storage) Locate(connection string, table Table) Table {
	schema := s.schemas[connection][string(table)]
	if schema == "" {
		return table
	}
	return Table(`"` + schema + `".` + string(table))
}

// locate leaves the queue's channel as the application spells it.
func (s *Storage) locate(q *Queue) {
	if located := s.Locate(q.Connection, q.Table); located != q.Table {
		q.channel, q.Table = string(q.Table), located
	}
}

// askForPlaces has the application's live connections say where the tables are.
func (l *loader) askForPlaces() {
	if l.App == nil {
		return
	}
	l.schemas = map[string]map[string]string{}
	patience := 3 * time.Second // a command that reads must not keep the operator waiting for a database that is silent
	if l.options.ChangesMessages {
		patience = 15 * time.Second
	}
	for name, place := range l.options.asked.places(l.tablesWithoutSchema(), patience) {
		conn := l.connections[name]
		differs := place.Database != "" && place.Database != conn.Database.Name()
		switch {
		case place.Error != "" && !conn.isOwn && l.Console == l.bridge:
			conn.PlaceErr = fmt.Errorf("the application could not open its connection %q (%s), so it has not said where its tables are: "+
				"try again, or give the database's URL in %s", name, place.Error, FileName)
		case differs && !place.Switched && l.Console != l.bridge: // a variable in the user's command must not move a queue
			continue
		case (differs || place.Switched) && !conn.isOwn:
			conn.err = fmt.Errorf("the application's connection %q leads to the database %q, and not to %s as its settings say: "+
				"give that database's URL in %s", name, place.Database, conn.Database, FileName)
		}
		for _, schema := range place.Schemas {
			if strings.ContainsAny(schema, `".`) {
				conn.err = cmp.Or(conn.err, fmt.Errorf("the application's tables are in the schema %q, whose name has a dot or a quote: "+
					"rename it", schema))
			}
		}
		l.schemas[name] = place.Schemas
	}
	for _, t := range l.Transports {
		l.locate(&t.Queue)
		if t.Inbox != nil {
			t.Inbox.Table = l.Locate(t.Inbox.Connection, t.Inbox.Table)
		}
	}
}

// tablesWithoutSchema returns them by connection.
func (l *loader) tablesWithoutSchema() map[string][]string {
	tables := map[string][]string{}
	add := func(connection string, table Table) {
		if _, err := l.Connection(connection); err != nil {
			return
		}
		if tables[connection] == nil {
			tables[connection] = []string{}
		}
		if len(table.Parts()) == 1 && !slices.Contains(tables[connection], string(table)) {
			tables[connection] = append(tables[connection], string(table))
		}
	}
	add(l.DefaultConnection, DefaultTable)
	add(l.DefaultConnection, DefaultInboxTable)
	for _, t := range l.Transports {
		if t.Kind == Doctrine && t.Err == nil {
			add(t.Queue.Connection, t.Queue.Table)
		}
		if t.Inbox != nil && t.InboxErr == nil {
			add(t.Inbox.Connection, t.Inbox.Table)
		}
	}
	return tables
}
