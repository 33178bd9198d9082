package amqp

import (
	"errors"
	"strings"

	rabbit "github.com/rabbitmq/amqp091-go"

	"msgctl/internal/transport/broker"
)

// answeredLogin has the broker say so when it refuses a login.
// By default it only closes the socket, as a starting broker or a proxy does too.
type answeredLogin struct {
	rabbit.Authentication
	properties rabbit.Table // of the connection
}

// Response adds the capability at the one moment when it can: the client has just replaced all capabilities, and has yet to send them.
func (a answeredLogin) Response() string {
	if capabilities, ok := a.properties["capabilities"].(rabbit.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return a.Authentication.Response()
}

func (l *link) login(properties rabbit.Table) []rabbit.Authentication {
	var login rabbit.Authentication = &rabbit.PlainAuth{Username: l.settings.User, Password: l.settings.Password}
	if l.settings.ExternalAuth {
		login = &rabbit.ExternalAuth{}
	}
	return []rabbit.Authentication{answeredLogin{login, properties}}
}

// explainHandshake takes only the broker's own word for a refusal.
func (l *link) explainHandshake(err error) error {
	e, ok := errors.AsType[*rabbit.Error](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, rabbit.ErrCredentials) || errors.Is(err, rabbit.ErrVhost): // the client's guesses about a closed socket
		return broker.CannotReach(l.server(), errors.New("the connection ended during the handshake"))
	case e.Code == rabbit.AccessRefused:
		return broker.LoginRefused("%s refused the login: check the user and password in the transport's DSN", l.server())
	case e.Code == rabbit.NotAllowed && strings.Contains(e.Reason, "connection limit"):
		return broker.Unreachable("%s takes no more connections: %s", l.server(), e.Reason)
	case e.Code == rabbit.NotAllowed:
		return broker.LoginRefused("%s refused the virtual host %q: create it, and give the user permissions on it", l.server(), l.settings.VHost)
	default:
		return err
	}
}
