-- One row for each attempt or forward of a transport that keeps a history.
CREATE TABLE IF NOT EXISTS msgctl.history (
  finished_at timestamptz NOT NULL,
  waited double precision, -- seconds, if the transport tells
  took double precision NOT NULL,
  attempt integer NOT NULL,
  transport text COLLATE "C" NOT NULL,
  message_id text COLLATE "C" NOT NULL,
  type text COLLATE "C" NOT NULL,
  outcome text NOT NULL,
  worker text NOT NULL,
  target text NOT NULL, -- where it was written to, if anywhere else
  error_class text NOT NULL,
  error text NOT NULL,
  trace_id text NOT NULL,
  fields jsonb -- by path, each as text
) WITH (autovacuum_vacuum_scale_factor = 0.02);

DO $$ BEGIN
  IF to_regclass('msgctl.history_finished') IS NULL THEN
    CREATE INDEX history_finished ON msgctl.history (transport, finished_at);
    CREATE INDEX history_message ON msgctl.history (message_id);
    CREATE INDEX history_fields ON msgctl.history USING gin (fields jsonb_path_ops) WHERE fields IS NOT NULL;
  END IF;
  -- JSON: the messages that a worker's handlers were running at its last heartbeat.
  IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'msgctl.workers'::regclass AND attname = 'running') THEN
    ALTER TABLE msgctl.workers ADD COLUMN running text;
  END IF;
END $$;
