package config

import (
	"encoding/json"
	"slices"
)

// LoginOf identifies the server and the credentials of a transport. It holds secrets, and serves only to be compared.
func (c *Config) LoginOf(t *Transport) string {
	if t.Broker != nil {
		text, _ := json.Marshal(t.Broker)
		return string(text)
	}
	return c.LoginAt(t.Queue.Connection)
}

// LoginAt is LoginOf for a connection.
func (c *Config) LoginAt(connection string) string {
	conn, err := c.Connection(connection)
	if err != nil {
		return ""
	}
	return conn.Database.ConnString()
}

// HasLogin reports whether some transport or connection has a login.
func (c *Config) HasLogin(login string) bool {
	return slices.ContainsFunc(c.Transports, func(t *Transport) bool { return c.LoginOf(t) == login }) ||
		slices.ContainsFunc(c.Connections(), func(name string) bool { return c.LoginAt(name) == login })
}
