package config

import (
	"cmp"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"msgctl/internal/config/tree"
	"msgctl/internal/symfony/files"
)

// Broker is the settings of a transport that is not a table. It is an *AMQP, a *Redis, an *SQS or a *Beanstalkd.
type Broker interface {
	// Address says where the transport's messages are, and holds no secret. Two transports with the same address share their messages.
	Address() string
	// Overlaps reports whether what is sent to one of two transports reaches the other's consumers too. other may be nil.
	Overlaps(other Broker) bool
	// Server names the server, without any secret.
	Server() string
}

// TLS is how a connection is secured.
type TLS struct {
	CA                string // a file, or a directory of them
	CertFile, KeyFile string
	PeerName          string
	Verify            bool
	// These two loosen Verify.
	AnyName, AllowSelfSigned bool
}

// brokerDSN is a DSN taken apart, with the transport's options.
type brokerDSN struct {
	*reader
	node           *tree.Node
	dir            string // of the project
	scheme         string
	user, password string
	hasPassword    bool
	host, port     string
	path           []string
	query, options *tree.Node
}

// brokerURL does not match a DSN with an "@" in its path or in a query key, or with a query key that has no value.
// Those suggest that an unescaped password has spilled into parts of the DSN that errors may quote.
var brokerURL = regexp.MustCompile(
	`^([\w+.-]+):(?://)?(?:([^:/?#]*)(:[^/?#]*)?@)?(\[[^\]]*\]|[^:/?#@,]*)(?::(\d*))?(/[^?#@,]*)?(?:\?((?:[^=&@#]*=[^&#]*|&)*))?$`)

// redisLogin matches everything before the "@" of a Redis DSN. Symfony reads that as the
// user and password even if it holds a "/", as a password in base64 often does.
var redisLogin = regexp.MustCompile(`^(?:redis|valkey)s?://([^@?]*)@`)

// parseBrokerDSN takes a DSN apart. If the DSN is malformed, it notes the error in r and returns nil.
func (l *loader) parseBrokerDSN(r *reader, dsn string, node, options *tree.Node) *brokerDSN {
	dsn = strings.TrimSpace(dsn)
	if at := redisLogin.FindStringSubmatchIndex(dsn); at != nil {
		dsn = dsn[:at[2]] + strings.NewReplacer("/", "%2F", "#", "%23").Replace(dsn[at[2]:at[3]]) + dsn[at[3]:]
	}
	m := brokerURL.FindStringSubmatch(dsn)
	if m == nil {
		r.fail(node, "not a DSN of one server: write SCHEME://USER:PASSWORD@HOST:PORT/PATH, with / ? # & in the password percent-encoded")
		return nil
	}
	d := &brokerDSN{
		reader: r, node: node, dir: l.Dir, scheme: m[1], user: percentDecode(m[2]),
		password: percentDecode(strings.TrimPrefix(m[3], ":")), hasPassword: m[3] != "",
		host: strings.Trim(m[4], "[]"), port: m[5], options: options, query: &tree.Node{Kind: tree.Map, Source: node.Source, Path: node.Path},
	}
	if path := strings.Trim(m[6], "/"); path != "" {
		d.path = strings.Split(path, "/")
	}
	for key, value := range queryPairs(m[7]) {
		d.addToQuery(strings.Split(strings.ReplaceAll(key, "]", ""), "["), value)
	}
	return d
}

// addToQuery follows PHP's parse_str, in which a[b][]=c nests.
func (d *brokerDSN) addToQuery(keys []string, value string) {
	n := d.query
	for _, key := range keys {
		if key == "" {
			key = strconv.Itoa(len(n.Items))
		}
		n.Kind = tree.Map
		if n.Get(key) == nil {
			n.Items = append(n.Items, &tree.Node{Key: key, Source: n.Source, Path: n.Path + "." + key})
		}
		n = n.Get(key)
	}
	n.Kind, n.Text = tree.Scalar, strings.ReplaceAll(value, "%", "%%")
}

func percentDecode(text string) string {
	return percentCode.ReplaceAllStringFunc(text, func(code string) string {
		decoded, _ := url.PathUnescape(code)
		return decoded
	})
}

// only refuses a key of n that the table lacks, as Symfony does.
func (d *brokerDSN) only(n *tree.Node, known optionTable) *tree.Node {
	if n.Is(tree.Scalar) && n.Text != "" {
		d.fail(n, `expected a map in the form "name: value"`)
	}
	for _, option := range n.Entries() {
		if !slices.Contains(known.names(), option.Key) {
			d.fail(option, "unknown option: %s", suggest(option.Key, known.names()))
		}
	}
	return n
}

func (d *brokerDSN) textOr(n *tree.Node, fallback string) string {
	if n.Is(tree.Null) {
		return fallback
	}
	return d.text(n)
}

func (d *brokerDSN) flag(n *tree.Node, fallback bool) bool {
	return files.Truthy(d.textOr(n, strconv.FormatBool(fallback)))
}

// file resolves a path against the project.
func (d *brokerDSN) file(n *tree.Node) string {
	if path := d.text(n); path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(d.dir, d.text(n))
}

func (d *brokerDSN) address(host, port string) string {
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		d.fail(d.node, "the port is not a number up to 65535")
	}
	return net.JoinHostPort(cmp.Or(host, "localhost"), port)
}

// value returns a setting with the types that PHP would give it.
func (d *brokerDSN) value(n *tree.Node) any {
	switch n.Kind {
	case tree.Map:
		return d.values(n)
	case tree.List:
		list := []any{}
		for _, item := range n.Items {
			list = append(list, d.value(item))
		}
		return list
	}
	text := d.text(n)
	if !n.Typed && !strings.HasPrefix(n.Text, "%env(int:") && !strings.HasPrefix(n.Text, "%env(bool:") {
		return text
	} else if number, err := strconv.ParseInt(text, 0, 64); err == nil && !strings.HasPrefix(n.Text, "%env(bool:") {
		return number
	} else if number, err := strconv.ParseFloat(text, 64); err == nil && n.Typed {
		return number
	}
	return files.Truthy(text)
}

func (d *brokerDSN) values(n *tree.Node) map[string]any {
	values := map[string]any{}
	for _, entry := range n.Entries() {
		if !entry.Is(tree.Null) {
			values[entry.Key] = d.value(entry)
		}
	}
	return values
}
