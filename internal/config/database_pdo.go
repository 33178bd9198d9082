package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// pdoKeys are the parameters that Doctrine pastes into PDO's DSN, unescaped and in this order (PDO\PgSQL\Driver::constructPdoDsn).
// People use that to pass further settings to libpq, as in sslmode=require;connect_timeout=9.
var pdoKeys = []string{"host", "port", "dbname", "sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl", "application_name", "gssencmode"}

// tuningKeys are settings of libpq that change neither where a connection leads nor how it is secured.
var tuningKeys = []string{
	"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout",
	"client_encoding", "fallback_application_name", "sslcompression",
}

var (
	// furtherSetting finds the end of a value that more follows. PDO turns each semicolon into a space.
	furtherSetting = regexp.MustCompile(`;|\s+\w+\s*=`)
	// libpqSetting is the first KEY=VALUE of a text. The value is in quotes, or has no space.
	libpqSetting       = regexp.MustCompile(`^(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*))\s*`)
	libpqEscape        = regexp.MustCompile(`\\(.)`)
	settingOfSemicolon = regexp.MustCompile(`;\s*(\w+)\s*(?:=|$)`)
)

// readFurtherSettings reads what follows a value in PDO's DSN, as libpq does. Errors quote no value, since one may be a password.
func (d Database) readFurtherSettings() error {
	if err := d.refuseStraySettings(); err != nil {
		return err
	}
	given := maps.Clone(d.params)
	for _, key := range pdoKeys {
		value, rest := given[key], ""
		if at := furtherSetting.FindStringIndex(value); at != nil {
			value, rest = value[:at[0]], value[at[0]:]
		}
		if value != "" { // of two settings with one name, libpq takes the later
			d.params[key] = value
		} else if rest != "" {
			return fmt.Errorf("%s has no value before its semicolon: give it one", key)
		}
		if err := d.readLibpqSettings(key, rest); err != nil {
			return err
		}
	}
	return nil
}

func (d Database) readLibpqSettings(after, text string) error {
	text = strings.TrimSpace(strings.ReplaceAll(text, ";", " "))
	for text != "" {
		m := libpqSetting.FindStringSubmatch(text)
		if m == nil {
			return fmt.Errorf("what follows the value of %s is not of the form ;KEY=VALUE: correct it", after)
		}
		key := m[1]
		isLogin := key == "user" || key == "password" // PHP's versions differ on which of two they take
		if isLogin || !slices.Contains(slices.Concat(libpqKeys, pdoKeys, tuningKeys), key) {
			return fmt.Errorf("msgctl cannot honour %.40s after the value of %s: take it out, or give msgctl a database_url without it", key, after)
		}
		d.params[key] = libpqEscape.ReplaceAllString(m[2]+m[3], "$1")
		text = text[len(m[0]):]
	}
	return nil
}

// refuseStraySettings refuses a setting after a semicolon in a parameter that never reaches PDO's DSN.
// Its author believes it to be in force, and PHP ignores it.
func (d Database) refuseStraySettings() error {
	for _, key := range slices.Sorted(maps.Keys(d.params)) {
		if slices.Contains(pdoKeys, key) || key == "user" || key == "password" {
			continue
		}
		for _, m := range settingOfSemicolon.FindAllStringSubmatch(key+"="+d.params[key], -1) {
			if slices.Contains(libpqKeys, m[1]) || slices.Contains(pdoKeys, m[1]) {
				return fmt.Errorf(`%s follows a semicolon in a parameter where PHP ignores it: write "&" in place of that semicolon`, m[1])
			}
		}
	}
	return nil
}
