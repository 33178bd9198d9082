CREATE TABLE orders (n serial PRIMARY KEY);
CREATE TABLE points (n int);
CREATE TABLE shipments (n int);
CREATE TABLE rollbacks ();
CREATE TABLE commits (); -- which are quicker to count than their orders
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

-- How many steps each account has been given, and those that it has taken. Some fail at their first attempt.
CREATE TABLE accounts (id int PRIMARY KEY, steps int);
INSERT INTO accounts SELECT generate_series(0, 999), 0;
CREATE TABLE steps (id serial, account int, step int);
CREATE FUNCTION take_step(account int, step int, attempt int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF (account + step) % 97 = 0 AND attempt = 1 THEN RAISE 'not yet'; END IF;
  INSERT INTO steps (account, step) VALUES (account, step);
END $$;
