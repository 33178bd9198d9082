package config

import (
	"regexp"
	"slices"
	"strings"
)

// Masked stands in for a secret.
const Masked = "***"

var (
	// userInfo runs to the last "@", since a password may hold any character by mistake.
	userInfo  = regexp.MustCompile(`(?s)^([\w+.-]+://)?(?:([^:@/]*):)?.*@`)
	queryPair = regexp.MustCompile(`([?&;])([^=&;]*)=([^&]*)`)
	// plainKeys are known to hold no secret. Every other value in a query is masked.
	plainKeys = slices.Concat(queueOptions, []string{"serverVersion", "charset", "sslmode", "host", "port", "dbname", "user", "application_name"})
)

// MaskDSN hides the secrets in a DSN or URL.
func MaskDSN(dsn string) string {
	dsn = queryPair.ReplaceAllStringFunc(dsn, func(pair string) string {
		if m := queryPair.FindStringSubmatch(pair); !slices.Contains(plainKeys, m[2]) {
			return m[1] + m[2] + "=" + Masked + strings.Repeat("@", strings.Count(m[3], "@"))
		}
		return pair
	})
	m := userInfo.FindStringSubmatch(dsn)
	switch {
	case m == nil:
		return dsn
	case m[2] != "":
		return m[1] + m[2] + ":" + Masked + "@" + dsn[len(m[0]):]
	case !strings.Contains(m[0][len(m[1]):], ":") && (strings.Contains(m[1], "sql") || strings.HasPrefix(m[1], "postgres")):
		return dsn // a database's user. For Redis, a lone word there is the password.
	default:
		return m[1] + Masked + "@" + dsn[len(m[0]):]
	}
}
