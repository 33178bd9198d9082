-- A table that is in a publication takes no DELETE or UPDATE unless it has a replica identity. The other tables have primary keys.
DO $$ BEGIN
  IF (SELECT relreplident FROM pg_class WHERE oid = 'msgctl.history'::regclass) = 'd' THEN
    ALTER TABLE msgctl.history REPLICA IDENTITY FULL;
  END IF;
END $$;
