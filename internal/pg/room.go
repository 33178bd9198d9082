package pg

import (
	"context"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"msgctl/internal/transport"
)

// roomSQL gives the limit on connections that is nearest, and how many more this role may open under it. Of max_connections,
// a tenth is left to the application and the operator. A limit of the role or the database does not bind a superuser.
const roomSQL = `
SELECT name, size - used - kept, pg_backend_pid() FROM (
  SELECT 'max_connections', setting::int, (SELECT sum(numbackends) FROM pg_stat_database)::int,
    setting::int / 10 + current_setting('superuser_reserved_connections')::int + coalesce(current_setting('reserved_connections',
      true)::int, 0)
  FROM pg_settings WHERE name = 'max_connections'
  UNION ALL SELECT 'the CONNECTION LIMIT of the role', rolconnlimit,
    (SELECT count(*) FROM pg_stat_activity WHERE usename = session_user)::int, 0
  FROM pg_roles WHERE rolname = session_user AND rolconnlimit >= 0 AND NOT rolsuper
  UNION ALL SELECT 'the CONNECTION LIMIT of the database', datconnlimit, pg_stat_get_db_numbackends(oid), datconnlimit / 10
  FROM pg_database WHERE datname = current_database() AND datconnlimit >= 0 AND current_setting('is_superuser') = 'off'
) limits(name, size, used, kept) ORDER BY 2 LIMIT 1`

const (
	// ownConns is how many connections a worker opens beside the one that has made the check, and beside those of its slots.
	ownConns = 4
	// roomPatience is how long a slot waits for a connection on a server that has no room for another.
	roomPatience = Patience / 2
)

// connectionRoom is how many more connections msgctl may open, and which limit says so.
type connectionRoom struct {
	limit string
	count int
}

func (db *DB) readRoom(ctx context.Context) (room connectionRoom, err error) {
	err = db.Read(ctx, func(tx pgx.Tx) error {
		var pid uint32
		err := tx.QueryRow(ctx, roomSQL).Scan(&room.limit, &room.count, &pid)
		if err == nil && pid != tx.Conn().PgConn().PID() { // a pooler makes up the id, and has limits of its own that we cannot see
			room.count = math.MaxInt32
			db.pooled.Store(true)
		}
		return err
	})
	return room, err
}

// CheckRoom refuses so many slots, if each needs a connection and they cannot fit beside the connections in use.
func (db *DB) CheckRoom(ctx context.Context, slots int) error {
	room, err := db.readRoom(ctx)
	if most := max(room.count-ownConns, 1); err == nil && slots > most {
		return Problem("each of %d slots needs a connection to %s, where %s leaves room for %d beside those in use: "+
			"lower --concurrency, raise that limit, or use a pooler", slots, db.Database(), room.limit, most)
	}
	return err
}

// acquireForWork opens a further connection only while the server has room for it, since other workers
// may have taken that room after CheckRoom. Otherwise it waits for the connection of another slot.
func (db *DB) acquireForWork(ctx context.Context) (*pgxpool.Conn, error) {
	select {
	case db.acquiring <- struct{}{}:
		defer func() { <-db.acquiring }()
	case <-time.After(roomPatience):
		return nil, db.noRoom("the server's limit")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	const glance, recount = 2 * time.Millisecond, time.Second
	for start := time.Now(); ; time.Sleep(glance) {
		if stat := db.workPool.Stat(); stat.IdleConns() > 0 || stat.TotalConns() == 0 {
			return db.workPool.Acquire(ctx)
		} else if time.Since(db.fullAt) < recount {
			continue
		}
		room, err := db.readRoom(ctx)
		switch {
		case err != nil:
			return nil, err
		case room.count > 0:
			return db.workPool.Acquire(ctx)
		case time.Since(start) > roomPatience/2:
			return nil, db.noRoom(room.limit)
		}
		db.fullAt = time.Now()
	}
}

func (db *DB) noRoom(limit string) error {
	return ProblemOf(transport.ErrUnreachable,
		"no connection to %s is free within %s: check max_connections, or lower --concurrency", db.Database(), limit)
}
