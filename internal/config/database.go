package config

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net"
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
	// PlaceErr says why its tables may not be where a plain connection looks.
	PlaceErr error

	// These three fields are for display. Settings holds the values as they are configured, secrets included.
	Settings   map[string]string
	Sources    Sources
	Unresolved error

	isOwn bool // msgctl's own settings give it
	err   error
}

// Database is how to reach one PostgreSQL database.
type Database struct {
	Source string // the setting that gave it, for messages
	params map[string]string
}

const defaultPort = "5432"

// libpqKeys are the URL parameters that concern the connection. Doctrine
// ignores or keeps the others (serverVersion, charset...), and so do we.
var libpqKeys = []string{
	"host", "port", "dbname", "user", "password", "application_name", "connect_timeout",
	"sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl", "target_session_attrs", "channel_binding", "options",
}

var (
	postgresSchemes = []string{"postgresql", "postgres", "pgsql", "pdo-pgsql", "pdo_pgsql"}
	// databaseURL is as lenient as PHP's parse_url, which Go's url.Parse is not:
	// a password may hold any character but / ? #, and a host may be an escaped path.
	databaseURL = regexp.MustCompile(
		`^([\w+.-]+)://(?:([^:/?#]*)(?::([^/?#]*))?@)?((?:(?:\[[^\]]*\]|[^:/?#,]*)(?::\d*)?,?)*)(?:/([^?#@]*))?(?:\?([^#]*))?$`)
	hostAndPort = regexp.MustCompile(`^\[?(.*?)\]?(?::(\d*))?$`)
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
	var hosts, ports []string
	for address := range strings.SplitSeq(m[4], ",") {
		parts := hostAndPort.FindStringSubmatch(address)
		hosts, ports = append(hosts, parts[1]), append(ports, parts[2])
	}
	for key, value := range map[string]string{
		"user": m[2], "password": m[3], "host": strings.Join(hosts, ","), "port": strings.Join(ports, ","), "dbname": m[5],
	} {
		if strings.Trim(value, ",") != "" || key == "password" && value != "" {
			d.params[key] = percentDecode(value)
		}
	}
	maps.Insert(d.params, queryPairs(m[6]))
	return nil
}

// queryPairs reads a query as PHP's parse_str does. Only "&" ends a pair, and a stray percent sign stands for itself.
func queryPairs(query string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for pair := range strings.SplitSeq(strings.ReplaceAll(query, "+", " "), "&") {
			key, value, _ := strings.Cut(pair, "=")
			if key != "" && !yield(percentDecode(key), percentDecode(value)) {
				return
			}
		}
	}
}

var errNotPostgres = errors.New("msgctl works only on PostgreSQL")

func notPostgres(driver string) error {
	return fmt.Errorf("the database is %s, and %w: keep the queues there, or give a postgresql:// URL as database_url", driver, errNotPostgres)
}

var plainWord = regexp.MustCompile(`^[\w+.-]{1,20}$`)

// finish reduces Doctrine's parameters to those of the connection.
func (d Database) finish() error {
	p := d.params
	switch {
	case p["dbname"] == "":
		return errors.New("names no database: add its name, as in postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
	case strings.Contains(p["options"], "search_path"): // msgctl and the application could end up in different tables
		return errors.New("options sets search_path, which Doctrine ignores in a URL: " +
			"set it with ALTER ROLE, or write table_name as SCHEMA.TABLE")
	}
	p["dbname"] += p["dbname_suffix"]
	if err := d.readFurtherSettings(); err != nil {
		return err
	}
	if p["gssencmode"] == "require" {
		return errors.New("gssencmode=require is not supported: give msgctl a database_url with sslmode instead")
	}
	p["host"] = strings.Trim(p["host"], "[]")
	if ports := strings.Split(p["port"], ","); len(ports) > 1 {
		for i := range ports {
			ports[i] = cmp.Or(ports[i], defaultPort)
		}
		p["port"] = strings.Join(ports, ",")
	}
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

// Host returns the server's address, or those of several with commas between them.
func (d Database) Host() string {
	hosts, ports := strings.Split(d.params["host"], ","), strings.Split(d.params["port"], ",")
	for i, host := range hosts {
		hosts[i] = net.JoinHostPort(cmp.Or(host, "(local socket)"), cmp.Or(ports[min(i, len(ports)-1)], defaultPort))
	}
	return strings.Join(hosts, ",")
}

// Name returns the name of the database.
func (d Database) Name() string { return d.params["dbname"] }

// String names the database without its credentials.
func (d Database) String() string { return d.Host() + "/" + d.Name() }
