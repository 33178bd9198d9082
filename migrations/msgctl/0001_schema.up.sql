-- msgctl's own schema. CREATE SCHEMA IF NOT EXISTS would need the right to
-- create one even where an administrator has already made it.
DO $msgctl$
BEGIN
  IF to_regnamespace('msgctl') IS NULL THEN
    CREATE SCHEMA msgctl;
  END IF;
END
$msgctl$;

CREATE TABLE IF NOT EXISTS msgctl.schema_version (
  version integer PRIMARY KEY,
  applied_at timestamptz NOT NULL DEFAULT now()
);
