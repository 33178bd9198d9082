-- What a worker says of itself, and why and until when a queue is paused.
DO $$ BEGIN
  IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'msgctl.pauses'::regclass AND attname = 'ends_at') THEN
    ALTER TABLE msgctl.workers ADD COLUMN IF NOT EXISTS status text; -- a JSON object
    ALTER TABLE msgctl.pauses ADD COLUMN ends_at timestamptz NOT NULL DEFAULT 'infinity', ADD COLUMN reason text NOT NULL DEFAULT '';
  END IF;
END $$;
