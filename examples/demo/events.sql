-- The three events of each of two orders.
INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
SELECT '{"order":' || id || '}', json_build_object('type', 'App\' || event), 'events', now, now
FROM generate_series(4, 5) id, unnest(ARRAY['Placed', 'Paid', 'Shipped']) WITH ORDINALITY e(event, n), date_trunc('second', now() AT TIME ZONE 'UTC') now
ORDER BY id, n;
