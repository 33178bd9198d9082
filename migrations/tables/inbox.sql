-- The inbox table {{.Name}}, as Symfony 8.2 makes it. One that exists is left as it is.
DO $msgctl$
BEGIN
{{- if .Schema}}
  IF to_regnamespace({{literal .Schema}}) IS NULL THEN
    CREATE SCHEMA {{.Schema}};
  END IF;
{{- end}}
  IF to_regclass({{literal .Table}}) IS NULL THEN
    CREATE TABLE {{.Table}} (
      consumer VARCHAR(190) NOT NULL,
      message_id VARCHAR(190) NOT NULL,
      handled_at TIMESTAMP(0) WITHOUT TIME ZONE NOT NULL,
      PRIMARY KEY (consumer, message_id)
    );
    CREATE INDEX {{index_name .Name "consumer, handled_at"}} ON {{.Table}} (consumer, handled_at);
  END IF;
END
$msgctl$;
