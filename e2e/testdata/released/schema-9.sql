SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA msgctl;
CREATE FUNCTION msgctl.send(transport text, type text, payload jsonb, delay interval DEFAULT '00:00:00'::interval, message_id text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    AS $_$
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
$_$;
CREATE FUNCTION public.notify_messenger_messages() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
    BEGIN
        PERFORM pg_notify('messenger_messages', NEW.queue_name::text);
        RETURN NEW;
    END;
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE msgctl.claims (
    worker text NOT NULL,
    table_name text NOT NULL,
    queue_name text NOT NULL,
    versions text NOT NULL,
    alone boolean NOT NULL,
    only_table boolean NOT NULL,
    timeout interval NOT NULL,
    noted_at timestamp with time zone NOT NULL,
    epoch text,
    ids text,
    claimed_from timestamp without time zone,
    claimed_until timestamp without time zone
);
CREATE TABLE msgctl.history (
    finished_at timestamp with time zone NOT NULL,
    waited double precision,
    took double precision NOT NULL,
    attempt integer NOT NULL,
    transport text NOT NULL COLLATE pg_catalog."C",
    message_id text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    outcome text NOT NULL,
    worker text NOT NULL,
    target text NOT NULL,
    error_class text NOT NULL,
    error text NOT NULL,
    trace_id text NOT NULL,
    fields jsonb
)
WITH (autovacuum_vacuum_scale_factor='0.02');
ALTER TABLE ONLY msgctl.history REPLICA IDENTITY FULL;
CREATE TABLE msgctl.key_holds (
    index_id bigint NOT NULL,
    id bigint NOT NULL,
    created_at timestamp without time zone NOT NULL,
    gone boolean DEFAULT false NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE msgctl.key_indexes (
    id bigint NOT NULL,
    queue text NOT NULL,
    last_position bigint NOT NULL,
    progress text NOT NULL,
    used_at timestamp with time zone DEFAULT now() NOT NULL,
    files text
);
CREATE TABLE msgctl.key_lines (
    index_id bigint NOT NULL,
    id bigint NOT NULL,
    "position" bigint,
    due_at timestamp with time zone,
    created_at timestamp without time zone NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.02');
CREATE TABLE msgctl.key_turns (
    index_id bigint NOT NULL,
    turn bigint NOT NULL,
    front bigint NOT NULL,
    sleeps_until timestamp with time zone,
    stale integer DEFAULT 0 NOT NULL,
    has_ready boolean DEFAULT false NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.02');
CREATE TABLE msgctl.pauses (
    queue text NOT NULL,
    paused_at timestamp with time zone DEFAULT now() NOT NULL,
    ends_at timestamp with time zone DEFAULT 'infinity'::timestamp with time zone NOT NULL,
    reason text DEFAULT ''::text NOT NULL
);
CREATE TABLE msgctl.permits (
    id bigint NOT NULL,
    started_at timestamp with time zone NOT NULL,
    running_until timestamp with time zone,
    queue text NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    worker text
)
WITH (autovacuum_vacuum_scale_factor='0.02');
CREATE TABLE msgctl.routes (
    transport text NOT NULL,
    refusal text,
    table_name text NOT NULL,
    channel text NOT NULL,
    queue_name text NOT NULL,
    timezone text NOT NULL,
    headers jsonb NOT NULL,
    id_stamp boolean NOT NULL
);
CREATE TABLE msgctl.schema_version (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL,
    database_name text DEFAULT current_database() NOT NULL
);
CREATE TABLE msgctl.suspects (
    table_name text NOT NULL,
    id bigint NOT NULL,
    created_at timestamp without time zone NOT NULL,
    deaths integer NOT NULL,
    blamed integer NOT NULL,
    released_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE msgctl.workers (
    id text NOT NULL,
    host text NOT NULL,
    pid integer NOT NULL,
    transports character varying[] NOT NULL,
    queues character varying[] NOT NULL,
    concurrency integer NOT NULL,
    rate double precision NOT NULL,
    timeout interval NOT NULL,
    stop_requested boolean DEFAULT false NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    steady_since timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL,
    directory text,
    version text,
    running text,
    dead_after timestamp with time zone,
    epochs character varying[],
    wary_until timestamp with time zone,
    status text
);
CREATE TABLE public.messenger_inbox (
    consumer character varying(190) NOT NULL,
    message_id character varying(190) NOT NULL,
    handled_at timestamp(0) without time zone NOT NULL
);
CREATE TABLE public.messenger_messages (
    id bigint NOT NULL,
    body text NOT NULL,
    headers text NOT NULL,
    queue_name character varying(190) NOT NULL,
    created_at timestamp(0) without time zone NOT NULL,
    available_at timestamp(0) without time zone NOT NULL,
    delivered_at timestamp(0) without time zone DEFAULT NULL::timestamp without time zone
);
COMMENT ON COLUMN public.messenger_messages.created_at IS '(DC2Type:datetime_immutable)';
COMMENT ON COLUMN public.messenger_messages.available_at IS '(DC2Type:datetime_immutable)';
COMMENT ON COLUMN public.messenger_messages.delivered_at IS '(DC2Type:datetime_immutable)';
CREATE SEQUENCE public.messenger_messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.messenger_messages_id_seq OWNED BY public.messenger_messages.id;
ALTER TABLE ONLY public.messenger_messages ALTER COLUMN id SET DEFAULT nextval('public.messenger_messages_id_seq'::regclass);
COPY msgctl.claims (worker, table_name, queue_name, versions, alone, only_table, timeout, noted_at, epoch, ids, claimed_from, claimed_until) FROM stdin;
\.
COPY msgctl.history (finished_at, waited, took, attempt, transport, message_id, type, outcome, worker, target, error_class, error, trace_id, fields) FROM stdin;
\.
COPY msgctl.key_holds (index_id, id, created_at, gone, key) FROM stdin;
\.
COPY msgctl.key_indexes (id, queue, last_position, progress, used_at, files) FROM stdin;
\.
COPY msgctl.key_lines (index_id, id, "position", due_at, created_at, key) FROM stdin;
\.
COPY msgctl.key_turns (index_id, turn, front, sleeps_until, stale, has_ready, key) FROM stdin;
\.
COPY msgctl.pauses (queue, paused_at, ends_at, reason) FROM stdin;
"messenger_messages"/low	2027-01-02 02:45:59.537139+00	infinity	
\.
COPY msgctl.permits (id, started_at, running_until, queue, key, worker) FROM stdin;
\.
COPY msgctl.routes (transport, refusal, table_name, channel, queue_name, timezone, headers, id_stamp) FROM stdin;
events	\N	"messenger_messages"	messenger_messages	events	UTC	{}	f
orders	\N	"messenger_messages"	messenger_messages	events	UTC	{"X-Msgctl-Target": "orders"}	f
low	\N	"messenger_messages"	messenger_messages	low	UTC	{}	f
legacy	\N	"messenger_messages"	messenger_messages	legacy	UTC	{}	f
failed	\N	"messenger_messages"	messenger_messages	failed	UTC	{}	f
\.
COPY msgctl.schema_version (version, applied_at, database_name) FROM stdin;
1	2027-01-02 02:45:57.857149+00	shop
2	2027-01-02 02:45:57.857149+00	shop
3	2027-01-02 02:45:57.857149+00	shop
4	2027-01-02 02:45:57.857149+00	shop
5	2027-01-02 02:45:57.857149+00	shop
6	2027-01-02 02:45:57.857149+00	shop
7	2027-01-02 02:45:57.857149+00	shop
8	2027-01-02 02:45:57.857149+00	shop
9	2027-01-02 02:45:57.857149+00	shop
\.
COPY msgctl.suspects (table_name, id, created_at, deaths, blamed, released_at) FROM stdin;
\.
COPY msgctl.workers (id, host, pid, transports, queues, concurrency, rate, timeout, stop_requested, started_at, steady_since, seen_at, directory, version, running, dead_after, epochs, wary_until, status) FROM stdin;
\.
COPY public.messenger_inbox (consumer, message_id, handled_at) FROM stdin;
orders	83bfe961d882701cdbbcd9d195856bda	2027-01-02 02:45:59
orders	key:9903b3fd968630420a7c0527acb8fd25a0e4932d8cbf8455574a568ac6600675	2027-01-02 02:45:59
orders	m6	2027-01-02 02:45:59
\.
COPY public.messenger_messages (id, body, headers, queue_name, created_at, available_at, delivered_at) FROM stdin;
10	O:36:\\"Symfony\\\\Component\\\\Messenger\\\\Envelope\\":2:{s:44:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Envelope\\0stamps\\";a:5:{s:46:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\BusNameStamp\\";a:1:{i:0;O:46:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\BusNameStamp\\":1:{s:55:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\BusNameStamp\\0busName\\";s:21:\\"messenger.bus.default\\";}}s:61:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\SentToFailureTransportStamp\\";a:1:{i:0;O:61:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\SentToFailureTransportStamp\\":1:{s:83:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\SentToFailureTransportStamp\\0originalReceiverName\\";s:6:\\"orders\\";}}s:51:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\";a:1:{i:0;O:51:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\":4:{s:67:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\0exceptionClass\\";s:19:\\"Msgctl\\\\HandlerError\\";s:66:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\0exceptionCode\\";i:0;s:69:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\0exceptionMessage\\";s:24:\\"the worker answered fail\\";s:69:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\0flattenException\\";N;}}s:44:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\DelayStamp\\";a:1:{i:0;O:44:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\DelayStamp\\":1:{s:51:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\DelayStamp\\0delay\\";i:0;}}s:49:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\RedeliveryStamp\\";a:1:{i:0;O:49:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\RedeliveryStamp\\":2:{s:61:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\RedeliveryStamp\\0retryCount\\";i:0;s:64:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\RedeliveryStamp\\0redeliveredAt\\";O:17:\\"DateTimeImmutable\\":3:{s:4:\\"date\\";s:26:\\"2027-01-02 02:45:59.200446\\";s:13:\\"timezone_type\\";i:3;s:8:\\"timezone\\";s:3:\\"UTC\\";}}}}s:45:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Envelope\\0message\\";O:23:\\"App\\\\Message\\\\OrderPlaced\\":4:{s:1:\\"n\\";i:3;s:10:\\"customerId\\";s:10:\\"customer-3\\";s:12:\\"totalInCents\\";i:1003;s:7:\\"padding\\";s:0:\\"\\";}}	{"message_id":"43eb1079187f92aaec515f576321ac78","X-Msgctl-Origin":"doctrine:\\/\\/default?queue_name=orders&table_name=messenger_messages"}	failed	2027-01-02 02:45:59	2027-01-02 02:45:59	\N
2	O:36:\\"Symfony\\\\Component\\\\Messenger\\\\Envelope\\":2:{s:44:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Envelope\\0stamps\\";a:4:{s:46:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\BusNameStamp\\";a:1:{i:0;O:46:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\BusNameStamp\\":1:{s:55:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\BusNameStamp\\0busName\\";s:21:\\"messenger.bus.default\\";}}s:51:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\";a:1:{i:0;O:51:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\":4:{s:67:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\0exceptionClass\\";s:19:\\"Msgctl\\\\HandlerError\\";s:66:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\0exceptionCode\\";i:0;s:69:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\0exceptionMessage\\";s:25:\\"the worker answered retry\\";s:69:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp\\0flattenException\\";N;}}s:44:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\DelayStamp\\";a:1:{i:0;O:44:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\DelayStamp\\":1:{s:51:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\DelayStamp\\0delay\\";i:100000000;}}s:49:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\RedeliveryStamp\\";a:1:{i:0;O:49:\\"Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\RedeliveryStamp\\":2:{s:61:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\RedeliveryStamp\\0retryCount\\";i:1;s:64:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\RedeliveryStamp\\0redeliveredAt\\";O:17:\\"DateTimeImmutable\\":3:{s:4:\\"date\\";s:26:\\"2027-01-02 02:45:59.184487\\";s:13:\\"timezone_type\\";i:3;s:8:\\"timezone\\";s:3:\\"UTC\\";}}}}s:45:\\"\\0Symfony\\\\Component\\\\Messenger\\\\Envelope\\0message\\";O:23:\\"App\\\\Message\\\\OrderPlaced\\":4:{s:1:\\"n\\";i:2;s:10:\\"customerId\\";s:10:\\"customer-2\\";s:12:\\"totalInCents\\";i:1002;s:7:\\"padding\\";s:0:\\"\\";}}	{"message_id":"ca052533af792c190352d1508a81ee92","X-Msgctl-First-Ready":"2027-01-02T02:45:58Z","X-Msgctl-Retries":"1"}	orders	2027-01-02 02:45:58	2027-01-03 06:32:40	\N
11	{"n":4,"customerId":"customer-4","totalInCents":1004,"padding":""}	{"type":"App\\\\Message\\\\OrderPlaced","X-Message-Stamp-Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\BusNameStamp":"[{\\"busName\\":\\"messenger.bus.default\\"}]","message_id":"91e654b3a4b99977ad17c59197c12ee9","X-Message-Stamp-Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\SentToFailureTransportStamp":"[{\\"originalReceiverName\\":\\"orders\\"}]","X-Message-Stamp-Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\ErrorDetailsStamp":"[{\\"exceptionClass\\":\\"Msgctl\\\\\\\\HandlerError\\",\\"exceptionCode\\":0,\\"exceptionMessage\\":\\"the worker answered fail\\",\\"flattenException\\":null}]","X-Message-Stamp-Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\DelayStamp":"[{\\"delay\\":0}]","X-Message-Stamp-Symfony\\\\Component\\\\Messenger\\\\Stamp\\\\RedeliveryStamp":"[{\\"retryCount\\":0,\\"redeliveredAt\\":\\"2027-01-02T02:45:59+00:00\\"}]","X-Msgctl-Origin":"doctrine:\\/\\/default?queue_name=orders&table_name=messenger_messages","Content-Type":"application\\/json"}	failed	2027-01-02 02:45:59	2027-01-02 02:45:59	\N
12	not a message	{"X-Msgctl-Origin":"doctrine:\\/\\/default?queue_name=orders&table_name=messenger_messages","X-Msgctl-Transport":"orders","X-Msgctl-Error":"the body is neither PHP-serialized nor base64, and there is no \\"type\\" header to mark it as JSON","X-Msgctl-Failed-At":"2027-01-02T02:45:59Z"}	failed.undecodable	2027-01-02 02:45:59	2027-01-02 02:45:59	\N
14	{"n":7}	{"type":"App\\\\Ping","message_id":"d224bcfd7627ba758938f05cef4ef984","X-Msgctl-Consumer":"orders"}	low	2027-01-02 02:45:59	2027-01-02 02:45:59	\N
15	{"n":8}	{"type":"App\\\\Ping"}	low	2027-01-02 02:45:59	2027-01-02 02:45:59	\N
16	{"n":9}	{"type":"App\\\\Ping"}	legacy	2027-01-02 02:45:59	2027-01-02 02:45:59	\N
17	{"n":-5,"order":{"id":"o-5"}}	{"type":"app.import","message_id":"another","X-Msgctl-Target":"orders","Content-Type":"application\\/json"}	events	2027-01-02 02:45:59	2027-01-02 02:45:59	\N
18	{"n": -6}	{"type": "app.ping", "message_id": "m6", "Content-Type": "application/json", "X-Msgctl-Target": "orders"}	events	2027-01-02 02:45:59	2027-01-02 02:45:59	\N
19	{"n": 10}	{"type": "app.ping", "message_id": "m10", "Content-Type": "application/json", "X-Msgctl-Target": "orders"}	events	2027-01-02 02:45:59	2027-01-03 02:46:00	\N
\.
SELECT pg_catalog.setval('public.messenger_messages_id_seq', 19, true);
ALTER TABLE ONLY msgctl.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (worker, table_name, queue_name);
ALTER TABLE ONLY msgctl.key_holds
    ADD CONSTRAINT key_holds_pkey PRIMARY KEY (index_id, id);
ALTER TABLE ONLY msgctl.key_indexes
    ADD CONSTRAINT key_indexes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY msgctl.key_lines
    ADD CONSTRAINT key_lines_pkey PRIMARY KEY (index_id, id);
ALTER TABLE ONLY msgctl.key_turns
    ADD CONSTRAINT key_turns_pkey PRIMARY KEY (index_id, key);
ALTER TABLE ONLY msgctl.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY msgctl.permits
    ADD CONSTRAINT permits_pkey PRIMARY KEY (id);
ALTER TABLE ONLY msgctl.routes
    ADD CONSTRAINT routes_pkey PRIMARY KEY (transport);
ALTER TABLE ONLY msgctl.schema_version
    ADD CONSTRAINT schema_version_pkey PRIMARY KEY (version);
ALTER TABLE ONLY msgctl.suspects
    ADD CONSTRAINT suspects_pkey PRIMARY KEY (table_name, id);
ALTER TABLE ONLY msgctl.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.messenger_inbox
    ADD CONSTRAINT messenger_inbox_pkey PRIMARY KEY (consumer, message_id);
ALTER TABLE ONLY public.messenger_messages
    ADD CONSTRAINT messenger_messages_pkey PRIMARY KEY (id);
CREATE INDEX history_fields ON msgctl.history USING gin (fields jsonb_path_ops) WHERE (fields IS NOT NULL);
CREATE INDEX history_finished ON msgctl.history USING btree (transport, finished_at);
CREATE INDEX history_message ON msgctl.history USING btree (message_id);
CREATE INDEX key_holds_gone ON msgctl.key_holds USING btree (index_id, created_at) WHERE gone;
CREATE INDEX key_holds_key ON msgctl.key_holds USING btree (index_id, key, id) WHERE (key <> ''::text);
CREATE INDEX key_lines_due ON msgctl.key_lines USING btree (index_id, due_at, id) WHERE (due_at IS NOT NULL);
CREATE INDEX key_lines_position ON msgctl.key_lines USING btree (index_id, key, "position") WHERE ("position" IS NOT NULL);
CREATE INDEX key_turns_asleep ON msgctl.key_turns USING btree (index_id, sleeps_until) WHERE (sleeps_until IS NOT NULL);
CREATE INDEX key_turns_awake ON msgctl.key_turns USING btree (index_id, turn, key) WHERE (sleeps_until IS NULL);
CREATE INDEX permits_key ON msgctl.permits USING btree (queue, key, started_at) WHERE (key <> ''::text);
CREATE INDEX permits_running ON msgctl.permits USING btree (queue, running_until) WHERE (running_until IS NOT NULL);
CREATE INDEX permits_started ON msgctl.permits USING btree (queue, started_at);
CREATE INDEX idx_45cfa50d705b37276f4b26c ON public.messenger_inbox USING btree (consumer, handled_at);
CREATE INDEX idx_75ea56e016ba31db ON public.messenger_messages USING btree (delivered_at);
CREATE INDEX idx_75ea56e0e3bd61ce ON public.messenger_messages USING btree (available_at);
CREATE INDEX idx_75ea56e0fb7336f0 ON public.messenger_messages USING btree (queue_name);
CREATE TRIGGER notify_trigger AFTER INSERT OR UPDATE ON public.messenger_messages FOR EACH ROW EXECUTE FUNCTION public.notify_messenger_messages();
