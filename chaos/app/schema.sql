CREATE TABLE orders (n serial PRIMARY KEY);
CREATE TABLE points (n int);
CREATE TABLE shipments (n int);
CREATE TABLE rollbacks ();
CREATE TABLE quota (orders int);
INSERT INTO quota VALUES (0);
-- While one of these lasts, each insert into a queue takes so many seconds.
CREATE TABLE delays (seconds float8, until timestamptz);

-- Every row that was ever committed to a queue.
CREATE TABLE arrivals (queue_name text, n int);
CREATE FUNCTION note_arrivals() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_sleep(max(seconds)) FROM delays WHERE until > now();
  INSERT INTO arrivals SELECT queue_name, (body::json->>'n')::int FROM inserted WHERE body::jsonb ? 'n' AND queue_name <> 'failed.waiting.amqp';
  RETURN NULL;
END $$;
CREATE TRIGGER note_arrivals AFTER INSERT ON messenger_messages REFERENCING NEW TABLE AS inserted EXECUTE FUNCTION note_arrivals();
