-- A table is named as it is quoted in SQL, without "public". A queue is TABLE/QUEUE_NAME, and a broker's
-- transport/NAME. Columns have only types that Doctrine knows, or its diff would stop at them.

-- One row for each running msgctl worker, which it rewrites about once a second.
CREATE TABLE IF NOT EXISTS msgctl.workers (
  id text PRIMARY KEY,
  host text NOT NULL,
  pid integer NOT NULL,
  transports varchar[] NOT NULL,
  queues varchar[] NOT NULL,
  concurrency integer NOT NULL,
  rate double precision NOT NULL,
  timeout interval NOT NULL, -- the silence after which it counts as dead
  stop_requested boolean NOT NULL DEFAULT false,
  started_at timestamptz NOT NULL DEFAULT now(),
  steady_since timestamptz NOT NULL DEFAULT now(), -- the end of the last gap in its heartbeats
  seen_at timestamptz NOT NULL DEFAULT now()
);

-- What a worker may hold of a queue: the claimed rows whose xmin is one of versions.
CREATE TABLE IF NOT EXISTS msgctl.claims (
  worker text NOT NULL,
  table_name text NOT NULL,
  queue_name text NOT NULL,
  versions text NOT NULL, -- an xid[]
  alone boolean NOT NULL, -- it held one message in all when it wrote this
  only_table boolean NOT NULL, -- the worker consumes no other table
  timeout interval NOT NULL,
  noted_at timestamptz NOT NULL,
  PRIMARY KEY (worker, table_name, queue_name)
);

-- Messages that a worker held when it died.
CREATE TABLE IF NOT EXISTS msgctl.suspects (
  table_name text NOT NULL,
  id bigint NOT NULL,
  created_at timestamp NOT NULL, -- the message's, in case its id is used again
  deaths integer NOT NULL,
  blamed integer NOT NULL, -- deaths with no other message in hand, not yet counted as attempts
  released_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (table_name, id)
);

CREATE TABLE IF NOT EXISTS msgctl.pauses (
  queue text PRIMARY KEY,
  paused_at timestamptz NOT NULL DEFAULT now()
);
