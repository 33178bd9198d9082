-- How many steps each account has been given, and what the handlers have done. A copy of the database has both as of one moment.
CREATE TABLE accounts (queue text, id int, steps int DEFAULT 0);
INSERT INTO accounts SELECT queue, generate_series(1, size) FROM (VALUES ('steps', 40), ('jobs', 10), ('calls', 10)) q(queue, size);
CREATE TABLE effects (id serial, queue text, account int, step int);

-- Gives each account its next steps. Those for the inbox are each sent twice.
CREATE FUNCTION produce(count int) RETURNS void LANGUAGE sql AS $$
  WITH advanced AS (UPDATE accounts SET steps = steps + count RETURNING *)
  INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
  SELECT json_build_object('account', id, 'step', step), json_build_object('type', 'App\Step', 'message_id', concat(id, '-', step)), queue, now, now
  FROM advanced, generate_series(steps - count + 1, steps) step, generate_series(1, CASE queue WHEN 'steps' THEN 2 ELSE 1 END),
    date_trunc('second', now() AT TIME ZONE 'UTC') now
  ORDER BY step
$$;
