-- Which release each worker runs. They stay NULL for a worker of a msgctl from before this version.
DO $$ BEGIN
  IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'msgctl.workers'::regclass AND attname = 'version') THEN
    ALTER TABLE msgctl.workers ADD COLUMN directory text, ADD COLUMN version text;
  END IF;
END $$;
