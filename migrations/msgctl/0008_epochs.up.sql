-- What lets claims, keys and limits outlast a failover, a restore or a rewrite of a table.
-- An epoch names one run of the server together with one file of a table. The tables are locked in the order in which workers use them.
DO $$ BEGIN
  IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'msgctl.schema_version'::regclass AND attname = 'database_name') THEN
    -- A permit that names its worker runs until 'infinity', and counts while that worker is alive.
    ALTER TABLE msgctl.permits ADD COLUMN IF NOT EXISTS worker text;
    ALTER TABLE msgctl.key_indexes ADD COLUMN IF NOT EXISTS files text; -- of the tables, when they were read
    ALTER TABLE msgctl.workers
      ADD COLUMN IF NOT EXISTS dead_after timestamptz, -- it is dead for as long as this equals seen_at
      ADD COLUMN IF NOT EXISTS epochs varchar[], -- in which it has checked all that it holds
      ADD COLUMN IF NOT EXISTS wary_until timestamptz; -- by when the workers that this table may lack will have listed themselves
    -- In another epoch, the claimed rows are those of the ids whose delivered_at is between the two times.
    ALTER TABLE msgctl.claims
      ADD COLUMN IF NOT EXISTS epoch text,
      ADD COLUMN IF NOT EXISTS ids text, -- a bigint[]
      ADD COLUMN IF NOT EXISTS claimed_from timestamp,
      ADD COLUMN IF NOT EXISTS claimed_until timestamp;
    -- The name in the first row is part of the id of each message that has none of its own.
    ALTER TABLE msgctl.schema_version ADD COLUMN database_name text NOT NULL DEFAULT current_database();
  END IF;
END $$;
