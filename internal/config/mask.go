package config

import (
	"regexp"
	"slices"
	"strings"
)

// Masked stands in for a secret.
const Masked = "***"

var (
	// dsnParts lets a password run to the last "@", since it may hold any character by mistake.
	dsnParts  = regexp.MustCompile(`(?s)^([\w+.-]+:(?://)?)(?:([^:@/?]*)(:.*)?@)?([^@]*|[^@?]*\?.*)$`)
	queryPair = regexp.MustCompile(`([?&])(?:([^=&]*)=)?[^&]*`)
	// furtherPassword is a password that follows another value, as in sslmode=require;sslpassword=secret.
	furtherPassword = regexp.MustCompile(`(?i)((?:[; +]|%3B|%20)\w*password(?:=|%3D))[^&]*`)
	// plainKeys are known to hold no secret. Every other value in a query is masked.
	plainKeys = slices.Concat(doctrineOptions.names(), []string{
		"serverVersion", "charset", "sslmode", "host", "port", "dbname", "user", "application_name", "stream",
		"group", "consumer", "dbindex", "vhost", "exchange[name]", "exchange[type]", "region", "tube_name", "ttr",
	})
)

// MaskDSN hides the secrets in a DSN or URL. If it cannot parse the text, it hides all of it.
func MaskDSN(dsn string) string {
	m := dsnParts.FindStringSubmatch(dsn)
	// A "?" that no "=" follows before the "@" is part of a password.
	if head, tail, found := strings.Cut(dsn, "@"); found && m != nil && m[2]+m[3] == "" && !strings.Contains(head, "=") {
		return MaskDSN(m[1] + ":" + Masked + "@" + tail)
	}
	if m == nil {
		return strings.Repeat(Masked, min(len(dsn), 1))
	}
	scheme, user, password := m[1], m[2], m[3]
	rest := queryPair.ReplaceAllStringFunc(m[4], func(pair string) string {
		if parts := queryPair.FindStringSubmatch(pair); parts[2] == "" {
			return parts[1] + Masked
		} else if !slices.Contains(plainKeys, parts[2]) {
			return parts[1] + parts[2] + "=" + Masked
		}
		return pair
	})
	rest = furtherPassword.ReplaceAllString(rest, "${1}"+Masked)
	switch {
	case user == "" && password == "":
		return scheme + rest
	case user != "" && password != "":
		return scheme + user + ":" + Masked + "@" + rest
	case user != "" && (strings.Contains(scheme, "sql") || strings.HasPrefix(scheme, "postgres")):
		return scheme + user + "@" + rest
	default: // for Redis, a lone word there is the password
		return scheme + Masked + "@" + rest
	}
}
