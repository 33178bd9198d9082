package schema

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/pg"
)

// saveRoutesSQL never deletes the route of a transport that the settings no
// longer have, because another application may share the database.
const saveRoutesSQL = `-- Where msgctl.send writes.
INSERT INTO msgctl.routes AS r (transport, refusal, table_name, channel, queue_name, timezone, headers, id_stamp) VALUES
  %s
ON CONFLICT (transport) DO UPDATE SET refusal = excluded.refusal, table_name = excluded.table_name, channel = excluded.channel,
  queue_name = excluded.queue_name, timezone = excluded.timezone, headers = excluded.headers, id_stamp = excluded.id_stamp
WHERE r IS DISTINCT FROM excluded;
`

const staleRoutesSQL = `
SELECT coalesce(nullif(column1, ''), 'any queue') FROM (VALUES %s
  EXCEPT SELECT transport, refusal, table_name, channel, queue_name, timezone, headers, id_stamp FROM msgctl.routes) stale ORDER BY 1`

// addRoutes tells msgctl.send about every transport, also those that it has to refuse.
func (p *Plan) addRoutes(cfg *config.Config) {
	transports := cfg.Transports
	if len(transports) == 0 {
		anyQueue, _ := cfg.Transport(cfg.FailureTransport)
		anyQueue.Name, anyQueue.Queue.Name = "", ""
		transports = []*config.Transport{anyQueue}
	}
	for _, t := range transports {
		refusal, table, channel, queue, headers := "NULL", "", "", "", "{}"
		if to, err := p.entrance(cfg, t); err != nil {
			refusal = pg.Literal(err.Error())
		} else {
			table, queue = to.Queue.Table.SQL(), to.Queue.Name
			if to.Queue.UseNotify {
				channel = to.Queue.Channel()
			}
			if to != t {
				headers = envelope.AddressHeaders(t.Name, cfg.HasNewStamps && !t.ByBundle)
			}
		}
		p.routes = append(p.routes, fmt.Sprintf("(%s, %s, %s, %s, %s, %s, %s::jsonb, %t)", pg.Literal(t.Name), refusal,
			pg.Literal(table), pg.Literal(channel), pg.Literal(queue), pg.Literal(cfg.Timezone), pg.Literal(headers), cfg.HasNewStamps))
	}
}

// entrance returns the queue to which msgctl.send writes a transport's messages. Its errors
// are stored in the database, so they must not quote a path of this machine.
func (p *Plan) entrance(cfg *config.Config, t *config.Transport) (*config.Transport, error) {
	switch to, err := cfg.Entrance(t); {
	case err != nil || to.Opaque:
		return nil, fmt.Errorf("transport %q takes no message from outside the application: msgctl send says why", t.Name)
	case to.Kind != config.Doctrine || !cfg.SameDatabase(to.Queue.Connection, p.Connection):
		return nil, fmt.Errorf("transport %q is not in this database: give it an outbox here, or send to a transport here that has relay_to",
			t.Name)
	case cfg.CheckTimezone() != nil:
		return nil, cfg.CheckTimezone()
	case to.Signing.Required:
		return nil, fmt.Errorf("transport %q takes only signed messages, and the database has no secret: use msgctl send", t.Name)
	case to.Serializer == string(envelope.PHP):
		return nil, fmt.Errorf("transport %q has PHP's serializer, so Symfony would delete a JSON message: "+
			"give it messenger.transport.symfony_serializer, or use msgctl send", to.Name)
	default:
		return to, nil
	}
}

func (p *Plan) routesSQL() string { return fmt.Sprintf(saveRoutesSQL, strings.Join(p.routes, ",\n  ")) }

func (p *Plan) checkRoutes(ctx context.Context, tx pgx.Tx) (problem string, err error) {
	rows, _ := tx.Query(ctx, fmt.Sprintf(staleRoutesSQL, strings.Join(p.routes, ",")))
	stale, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if len(stale) > 0 {
		problem = fmt.Sprintf("msgctl.send has not got the current settings of %q", stale)
	}
	return problem, err
}
