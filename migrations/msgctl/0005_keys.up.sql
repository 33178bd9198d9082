-- The first four tables are an index of the keys of waiting messages. Workers rebuild whatever is missing from them.

-- One row for each queue and way of reading its keys.
CREATE TABLE IF NOT EXISTS msgctl.key_indexes (
  id bigint PRIMARY KEY, -- a hash of the queue and its settings
  queue text NOT NULL,
  last_position bigint NOT NULL,
  progress text NOT NULL, -- JSON: how far the queue and its failures have been read
  used_at timestamptz NOT NULL DEFAULT now()
);

-- One row for each message. A delayed message has a due_at in place of a position.
CREATE TABLE IF NOT EXISTS msgctl.key_lines (
  index_id bigint NOT NULL,
  id bigint NOT NULL,
  position bigint,
  due_at timestamptz,
  created_at timestamp NOT NULL, -- the message's, in case its id is used again
  key text COLLATE "C" NOT NULL, -- empty if it has none
  PRIMARY KEY (index_id, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- One row for each key that has messages in line.
CREATE TABLE IF NOT EXISTS msgctl.key_turns (
  index_id bigint NOT NULL,
  turn bigint NOT NULL, -- the lowest goes first
  front bigint NOT NULL, -- no position in its line is lower
  sleeps_until timestamptz,
  stale integer NOT NULL DEFAULT 0, -- how many messages at the front are likely to be claimed or gone
  has_ready boolean NOT NULL DEFAULT false, -- it sleeps although a message is ready
  key text COLLATE "C" NOT NULL,
  PRIMARY KEY (index_id, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- One row for each failed message. Those of other transports have an empty key.
CREATE TABLE IF NOT EXISTS msgctl.key_holds (
  index_id bigint NOT NULL,
  id bigint NOT NULL,
  created_at timestamp NOT NULL,
  gone boolean NOT NULL DEFAULT false, -- it has left, and holds its key until a worker has looked for it in both queues
  key text COLLATE "C" NOT NULL,
  PRIMARY KEY (index_id, id)
);

-- One row for each message that counts toward a limit on concurrency or on rate.
CREATE TABLE IF NOT EXISTS msgctl.permits (
  id bigint PRIMARY KEY,
  started_at timestamptz NOT NULL, -- at the latest
  running_until timestamptz, -- its worker keeps extending this, and clears it at the end
  queue text NOT NULL,
  key text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02);

DO $$ BEGIN
  IF to_regclass('msgctl.key_lines_position') IS NULL THEN
    CREATE INDEX key_lines_position ON msgctl.key_lines (index_id, key, position) WHERE position IS NOT NULL;
    CREATE INDEX key_lines_due ON msgctl.key_lines (index_id, due_at, id) WHERE due_at IS NOT NULL;
    CREATE INDEX key_turns_awake ON msgctl.key_turns (index_id, turn, key) WHERE sleeps_until IS NULL;
    CREATE INDEX key_turns_asleep ON msgctl.key_turns (index_id, sleeps_until) WHERE sleeps_until IS NOT NULL;
    CREATE INDEX key_holds_key ON msgctl.key_holds (index_id, key, id) WHERE key <> '';
    CREATE INDEX key_holds_gone ON msgctl.key_holds (index_id, created_at) WHERE gone;
    CREATE INDEX permits_started ON msgctl.permits (queue, started_at);
    CREATE INDEX permits_running ON msgctl.permits (queue, running_until) WHERE running_until IS NOT NULL;
    CREATE INDEX permits_key ON msgctl.permits (queue, key, started_at) WHERE key <> '';
  END IF;
END $$;
