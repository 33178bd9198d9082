-- Where msgctl.send writes each transport's messages. setup-transports fills it in from the settings.
-- With no transports configured it has one row, for the transport '', and any name means that queue.
CREATE TABLE IF NOT EXISTS msgctl.routes (
  transport text PRIMARY KEY,
  refusal text, -- why msgctl.send cannot write to it; the rest is then empty
  table_name text NOT NULL, -- quoted
  channel text NOT NULL,
  queue_name text NOT NULL,
  timezone text NOT NULL,
  headers jsonb NOT NULL, -- that mark a message in an outbox for its target
  id_stamp boolean NOT NULL -- the application has MessageIdStamp
);

-- Dispatches a message in Symfony's JSON encoding, as part of the caller's transaction, and returns its id.
CREATE OR REPLACE FUNCTION msgctl.send(transport text, type text, payload jsonb, delay interval DEFAULT '0', message_id text DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $msgctl$
DECLARE
  route msgctl.routes;
  id text := coalesce(message_id, gen_random_uuid()::text);
  body text := payload::text;
  headers jsonb;
  queue text;
  problem text;
  due timestamptz := clock_timestamp();
BEGIN
  SELECT * INTO route FROM msgctl.routes r
  WHERE r.transport = send.transport OR r.transport = '' AND NOT EXISTS (SELECT FROM msgctl.routes named WHERE named.transport <> '');
  queue := CASE route.transport WHEN '' THEN transport ELSE route.queue_name END;
  headers := route.headers || jsonb_build_object('type', ltrim(type, E'\\'), 'Content-Type', 'application/json') || CASE
    WHEN route.id_stamp THEN jsonb_build_object(E'X-Message-Stamp-Symfony\\Component\\Messenger\\Stamp\\MessageIdStamp', jsonb_build_array(jsonb_build_object('id', id))::text)
    ELSE jsonb_build_object('message_id', id) END;
  problem := CASE
    WHEN coalesce(transport, '') = '' OR route.transport IS NULL THEN format('transport %L is not known: configure it, and run msgctl setup-transports', transport)
    WHEN route.refusal IS NOT NULL THEN route.refusal
    WHEN coalesce(ltrim(type, E'\\'), '') !~ '^[^[:cntrl:]]{1,190}$' OR id !~ '^[^[:cntrl:]]{1,190}$' THEN 'the type and the id must be 1 to 190 characters, none of them a control character: correct them'
    WHEN jsonb_typeof(payload) IS DISTINCT FROM 'object' THEN 'the payload is not a JSON object: write it as in {"orderId": 42}'
    WHEN octet_length(body) + octet_length(headers::text) > 64 * 1024 * 1024 THEN 'the message is past the limit of 64 MiB: send a reference to the data'
    WHEN jsonb_path_exists(payload, 'strict $.**{511}') THEN 'the payload is nested deeper than the limit of 512 levels: flatten it'
  END;
  IF problem IS NOT NULL THEN
    RAISE EXCEPTION 'msgctl.send: %', problem USING ERRCODE = 'invalid_parameter_value';
  END IF;
  -- Times are whole seconds, and a delayed message is never early.
  EXECUTE format('INSERT INTO %s (body, headers, queue_name, created_at, available_at) VALUES ($1, $2, $3, $4, $5)', route.table_name)
  USING body, headers::text, queue, date_trunc('second', due AT TIME ZONE route.timezone),
    date_trunc('second', CASE WHEN delay > '0' THEN due + delay + '999999 microseconds' ELSE due END AT TIME ZONE route.timezone);
  IF route.channel <> '' THEN
    PERFORM pg_notify(route.channel, queue);
  END IF;
  RETURN id;
END
$msgctl$;
