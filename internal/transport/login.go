package transport

import (
	"errors"
	"sync"
	"time"
)

// ErrLogin marks a server's rejection of the credentials. A server that is full, starting or stopping is ErrUnreachable instead.
var ErrLogin = errors.New("login refused")

// LoginPatience is how long a server may reject the credentials before they count as changed for good.
const LoginPatience = 20 * time.Second

// Logins keeps track of whether a server accepts one set of credentials. Any goroutine may call it.
type Logins struct {
	mu          sync.Mutex
	first, last time.Time // of the rejections in a row
	err         error
}

// Note takes the outcome of a login, or of a call that needs one.
func (l *Logins) Note(now time.Time, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !errors.Is(err, ErrLogin):
		l.first, l.last, l.err = time.Time{}, time.Time{}, nil
	case l.err == nil:
		l.first, l.last, l.err = now, now, err
	default:
		l.last, l.err = now, err
	}
}

// Rejection returns the server's answer, once it has given no other for LoginPatience.
func (l *Logins) Rejection() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last.Sub(l.first) < LoginPatience {
		return nil
	}
	return l.err
}

// Rejection is a server that has rejected its credentials for LoginPatience.
type Rejection struct {
	Login string // as config.Config.LoginOf gives it
	Err   error
}
