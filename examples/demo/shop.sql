CREATE TABLE orders (id int PRIMARY KEY);

-- Writes the row that Symfony's JSON serializer would.
CREATE PROCEDURE dispatch(queue text, type text, body text) LANGUAGE sql AS $$
  INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
  SELECT body, json_build_object('type', type), queue, now, now FROM date_trunc('second', now() AT TIME ZONE 'UTC') now
$$;

CALL dispatch('low', 'App\RebuildSitemap', '{}');
CALL dispatch('medium', 'App\SendNewsletter', '{"list":"weekly"}');

BEGIN;
INSERT INTO orders VALUES (1);
CALL dispatch('outbox', 'App\ChargeOrder', '{"order":1}');
COMMIT;

BEGIN;
INSERT INTO orders VALUES (2);
CALL dispatch('outbox', 'App\ChargeOrder', '{"order":2}');
COMMIT;

BEGIN;
INSERT INTO orders VALUES (3);
CALL dispatch('outbox', 'App\ChargeOrder', '{"order":3}');
ROLLBACK;

SELECT 'saved order ' || id FROM orders ORDER BY id;
