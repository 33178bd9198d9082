package pg

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
)

const (
	// listenPing is how long the listening connection may be silent before it is tested.
	listenPing    = 10 * time.Second
	relistenDelay = time.Second
)

// Listen calls wake with each queue that announces a message, or with the zero Queue if any may
// have one, until ctx ends. It reconnects by itself, and reports each failure.
func (db *DB) Listen(ctx context.Context, queues []config.Queue, wake func(config.Queue), report func(error)) {
	database := *cmp.Or(db.settings.Listen, &db.settings.Database)
	for {
		err := listen(ctx, database, queues, wake)
		if ctx.Err() != nil {
			return
		}
		report(explain(database, err))
		select {
		case <-ctx.Done():
		case <-time.After(relistenDelay):
		}
	}
}

// Hears reports whether a notification reaches a listener, on a channel of its own.
func (db *DB) Hears(ctx context.Context) (heard bool, err error) {
	if db.settings.ListenErr != nil {
		return false, db.settings.ListenErr
	}
	const patience = 2 * time.Second
	listening, cancel := context.WithCancel(ctx)
	defer cancel()
	database, sent := *cmp.Or(db.settings.Listen, &db.settings.Database), false
	cause := listen(listening, database, []config.Queue{{Table: "msgctl_doctor"}}, func(config.Queue) {
		heard = sent
		if heard {
			cancel()
			return
		}
		sent, err = true, db.Exec(ctx, "NOTIFY msgctl_doctor")
		time.AfterFunc(patience, cancel)
	})
	if !sent {
		return false, explain(database, cause)
	}
	return heard, err
}

func listen(ctx context.Context, database config.Database, queues []config.Queue, wake func(config.Queue)) error {
	cfg, err := poolConfig(database)
	if err != nil {
		return Problem("%v", err)
	}
	conn, err := pgx.ConnectConfig(ctx, cfg.ConnConfig)
	if err != nil {
		return err
	}
	defer Disconnect(conn)

	statements := ""
	for _, q := range queues {
		statements += "LISTEN " + pgx.Identifier{q.Channel()}.Sanitize() + ";"
	}
	if err := within(ctx, connectTimeout, func(ctx context.Context) error {
		_, err := conn.Exec(ctx, statements)
		return err
	}); err != nil {
		return err
	}
	wake(config.Queue{}) // for what arrived while nobody listened
	for {
		err := within(ctx, listenPing, func(ctx context.Context) error {
			n, err := conn.WaitForNotification(ctx)
			for _, q := range queues {
				if err == nil && n.Channel == q.Channel() && n.Payload == q.Name {
					wake(q)
				}
			}
			return err
		})
		if errors.Is(err, context.DeadlineExceeded) {
			err = within(ctx, connectTimeout, conn.Ping)
		}
		if err != nil {
			return err
		}
	}
}

func within(ctx context.Context, limit time.Duration, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return fn(ctx)
}
