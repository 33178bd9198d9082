package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"msgctl/internal/config/tree"
)

// dbalKeys are the keys of a Doctrine connection that say where it leads.
var dbalKeys = append([]string{"driver", "user", "password", "dbname_suffix"}, pdoKeys...)

// readConnections takes each connection whole from the last of these places that gives it:
// DATABASE_URL, the application's doctrine.dbal, and msgctl's own settings.
func (l *loader) readConnections() {
	doctrine := l.doctrineConnections()
	for _, n := range doctrine {
		l.connections[n.Key] = l.doctrineConnection(n)
	}
	if file := l.app.DBALInPHP; file != "" {
		clear(l.connections) // it may override any of them
		l.connectionsErr = fmt.Errorf("%s: doctrine.dbal is configured in a file that needs PHP: "+
			"run msgctl setup-bridge, set database_url in %s, or pass --database-url", file, FileName)
	} else if len(doctrine) == 0 {
		l.readDatabaseURL()
	}
	r := l.reader(nil)
	if len(doctrine) > 1 {
		for _, block := range l.app.DBAL {
			r.text(block.Get("default_connection"))
		}
		if r.err != nil { // any of them may be the default
			l.connections[l.DefaultConnection].err = r.err
		}
	}

	own := l.settings.Get("connections")
	for _, n := range own.Entries() {
		if url := n.Get("url"); !url.Is(tree.Null) {
			l.connections[n.Key] = l.urlConnection(n.Key, url)
			l.connections[n.Key].isOwn = true
		}
	}
	if url := l.settings.Get("database_url"); !url.Is(tree.Null) {
		l.connections[l.DefaultConnection] = l.urlConnection(l.DefaultConnection, url)
		l.connections[l.DefaultConnection].isOwn = true
	}
	for name, conn := range l.connections {
		n := own.Get(name, "listen_url")
		if name == l.DefaultConnection {
			n = cmp.Or(l.settings.Get("listen_url"), n)
		}
		// Only consume uses listen_url, so a mistake in it is kept in ListenErr and does not fail other commands.
		r := l.reader(conn.Sources)
		if url := r.text(n); url != "" || r.err != nil {
			database, err := ParseDatabaseURL(url, n.Where())
			conn.Listen, conn.ListenErr = &database, cmp.Or(r.err, err)
		}
	}
}

// doctrineConnections merges the blocks of doctrine.dbal, and finds the default connection.
func (l *loader) doctrineConnections() []*tree.Node {
	var merged *tree.Node
	for _, block := range l.app.DBAL {
		name := l.reader(nil).text(block.Get("default_connection"))
		connections := block.Get("connections")
		// A single connection is written directly under dbal.
		if connections == nil &&
			slices.ContainsFunc(block.Items, func(n *tree.Node) bool { return n.Key == "url" || slices.Contains(dbalKeys, n.Key) }) {
			single := *block
			single.Key = cmp.Or(name, defaultConnection)
			connections = &tree.Node{Kind: tree.Map, Items: []*tree.Node{&single}}
		}
		merged = tree.Merge(merged, connections)
		l.DefaultConnection = cmp.Or(name, l.DefaultConnection)
	}
	if all := merged.Entries(); len(all) > 0 && merged.Get(l.DefaultConnection) == nil {
		l.DefaultConnection = all[0].Key
	}
	return merged.Entries()
}

func (l *loader) doctrineConnection(n *tree.Node) *Connection {
	conn := &Connection{Name: n.Key, Sources: Sources{}, Settings: map[string]string{}}
	r := l.reader(conn.Sources)
	url := r.text(n.Get("url"))
	d := Database{Source: cmp.Or(n.Get("url"), n).Where(), params: map[string]string{}}
	var err error
	if url != "" {
		conn.Settings["url"], err = url, d.readURL(url)
	}
	for _, key := range dbalKeys {
		if _, inURL := d.params[key]; inURL || key == "driver" && url != "" { // the URL's parts win
			continue
		} else if value := r.text(n.Get(key)); value != "" {
			conn.Settings[key], d.params[key] = value, value
		}
	}
	switch driver := cmp.Or(d.params["driver"], "pdo_mysql"); {
	case url != "":
	case n.Get("url") != nil && d.params["dbname"] == "":
		err = fmt.Errorf("the URL is empty: set the variable behind it, or database_url in %s", FileName)
	case !slices.Contains(postgresSchemes, driver):
		err = notPostgres(driver)
	default:
		d.params["host"] = cmp.Or(d.params["host"], "localhost")
	}
	err = cmp.Or(err, d.finish())
	if err != nil {
		err = fmt.Errorf("%s: %w", d.Source, err)
	}
	conn.Database, conn.Unresolved, conn.err = d, r.err, cmp.Or(r.err, err)
	return conn
}

func (l *loader) urlConnection(name string, n *tree.Node) *Connection {
	conn := &Connection{Name: name, Sources: Sources{}}
	r := l.reader(nil)
	url, source := r.textFrom(n)
	conn.Settings, conn.Sources["url"] = map[string]string{"url": url}, source
	conn.Database, conn.err = ParseDatabaseURL(url, n.Where())
	conn.Unresolved, conn.err = r.err, cmp.Or(r.err, conn.err)
	return conn
}

func (l *loader) readDatabaseURL() {
	url, source, err := l.app.Variable("DATABASE_URL")
	if url == "" && err == nil {
		return
	}
	// Symfony's recipe reads the variable through resolve:, so "%%" in it is one percent sign.
	url = strings.NewReplacer("%%", "%%", "%kernel.environment%", l.Env, "%", "%%").Replace(url)
	conn := l.urlConnection(defaultConnection, &tree.Node{Kind: tree.Scalar, Source: "DATABASE_URL", Text: url})
	conn.Sources["url"] = "DATABASE_URL from " + source
	conn.Unresolved, conn.err = err, cmp.Or(err, conn.err)
	if file := l.app.UnfollowedImport; file != "" && l.settings.Get("database_url") == nil {
		l.ChangeErr = fmt.Errorf("%s imports files that only PHP can find, which may name another database than DATABASE_URL: "+
			"run msgctl setup-bridge, or set database_url in %s", file, FileName)
		if l.options.ChangesMessages {
			conn.err = l.ChangeErr
		} else {
			l.Warnings = append(l.Warnings, l.ChangeErr.Error())
		}
	}
	l.connections[defaultConnection] = conn
}
