package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Connection is a named database connection.
type Connection struct {
	Name     string
	Database Database
	// Listen is a direct connection for LISTEN, when Database is a pooler.
	Listen    *Database
	ListenErr error

	// For display. Settings are as configured, secrets included.
	Settings   map[string]string
	Sources    Sources
	Unresolved error

	err error
}

// Database is how to reach one PostgreSQL database.
type Database struct {
	Source string // the setting that gave it, for messages
	params map[string]string
}

// libpqKeys are the URL parameters that concern the connection. Doctrine
// ignores or keeps the others (serverVersion, charset...), and so do we.
var libpqKeys = []string{
	"host", "port", "dbname", "user", "password", "application_name", "connect_timeout",
	"sslmode", "sslrootcert", "sslcert", "sslkey",
}

var (
	postgresSchemes = []string{"postgresql", "postgres", "pgsql", "pdo-pgsql", "pdo_pgsql"}
	// databaseURL is as lenient as PHP's parse_url, which Go's url.Parse is not:
	// a password may hold any character but / ? #, and a host may be an escaped path.
	databaseURL = regexp.MustCompile(`^([\w+.-]+)://(?:([^:/?#]*)(?::([^/?#]*))?@)?(\[[^\]]*\]|[^:/?#]*)(?::(\d*))?(?:/([^?#@]*))?(?:\?([^#]*))?$`)
	percentCode = regexp.MustCompile(`%[[:xdigit:]]{2}`)
)

// ParseDatabaseURL reads a URL as Doctrine does. Errors never quote it.
func ParseDatabaseURL(raw, source string) (Database, error) {
	d := Database{Source: source, params: map[string]string{}}
	if err := d.readURL(raw); err != nil {
		return d, fmt.Errorf("%s: %w", source, err)
	}
	if err := d.finish(); err != nil {
		return d, fmt.Errorf("%s: %w", source, err)
	}
	return d, nil
}

func (d Database) readURL(raw string) error {
	raw = strings.TrimSpace(raw)
	if scheme, _, found := strings.Cut(raw, "://"); found && plainWord.MatchString(scheme) && !slices.Contains(postgresSchemes, scheme) {
		return notPostgres(scheme)
	}
	m := databaseURL.FindStringSubmatch(raw)
	if m == nil {
		return errors.New("not a database URL: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with / ? # in the password percent-encoded")
	}
	for i, key := range []string{"user", "password", "host", "port", "dbname"} {
		if value := m[i+2]; value != "" {
			d.params[key] = percentDecode(value)
		}
	}
	query, _ := url.ParseQuery(m[7]) // like PHP, keep the pairs that parse
	for key, values := range query {
		d.params[key] = values[len(values)-1]
	}
	return nil
}

func notPostgres(driver string) error {
	return fmt.Errorf("the database is %s, and msgctl works only on PostgreSQL: keep the queues there, or give a postgresql:// URL as database_url", driver)
}

var plainWord = regexp.MustCompile(`^[\w+.-]{1,20}$`)

// finish reduces Doctrine's parameters to those of the connection.
func (d Database) finish() error {
	p := d.params
	switch {
	case p["dbname"] == "":
		return errors.New("names no database: add its name, as in postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
	case p["sslcrl"] != "":
		return errors.New("sslcrl is not supported: give msgctl a database_url without it")
	case p["gssencmode"] == "require":
		return errors.New("gssencmode=require is not supported: give msgctl a database_url with sslmode instead")
	}
	p["dbname"] += p["dbname_suffix"]
	p["host"] = strings.Trim(p["host"], "[]")
	maps.DeleteFunc(p, func(key, value string) bool { return value == "" || !slices.Contains(libpqKeys, key) })
	return nil
}

// ConnString returns libpq's keyword form. It holds the password.
func (d Database) ConnString() string {
	escape := strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(d.params)) {
		pairs = append(pairs, key+"='"+escape.Replace(d.params[key])+"'")
	}
	return strings.Join(pairs, " ")
}

// Host returns the server's address.
func (d Database) Host() string {
	return net.JoinHostPort(cmp.Or(d.params["host"], "(local socket)"), cmp.Or(d.params["port"], "5432"))
}

// Name returns the name of the database.
func (d Database) Name() string { return d.params["dbname"] }

// String names the database without its credentials.
func (d Database) String() string { return d.Host() + "/" + d.Name() }
