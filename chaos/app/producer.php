<?php

// Saves orders with their outbox rows, 25 in a transaction, and rolls every tenth transaction back.
// Every fifth order also earns points, and every sixth gives one of 1,000 accounts its next three numbered steps.

declare(strict_types=1);

[, $port, $user, $password] = $argv;
$db = new PDO("pgsql:host=127.0.0.1;port=$port;dbname=postgres;application_name=producer", $user, $password);
$save = $db->prepare(<<<'SQL'
    WITH saved AS (INSERT INTO orders SELECT FROM generate_series(1, 25) RETURNING n),
      counted AS (INSERT INTO commits DEFAULT VALUES),
      advanced AS (UPDATE accounts SET steps = steps + 3 WHERE id IN (SELECT n / 6 % 1000 FROM saved WHERE n % 6 = 0) RETURNING *),
      announced AS (INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
        SELECT json_build_object('account', id, 'step', step), json_build_object('type', 'App\Step',
            'X-Message-Stamp-Symfony\Component\Messenger\Stamp\OutboxStamp', '[{"transportName":"' || (ARRAY['amqp', 'redis'])[id % 2 + 1] || '_steps"}]'),
          'events', now, now
        FROM advanced, generate_series(steps - 2, steps) step, date_trunc('second', now() AT TIME ZONE 'UTC') now ORDER BY step)
    INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
    SELECT json_build_object(field, n), json_build_object('type', 'App\OrderPlaced',
        'X-Message-Stamp-Symfony\Component\Messenger\Stamp\OutboxStamp', '[{"transportName":"' || target || '"}]'),
      'outbox', now, now
    FROM saved, date_trunc('second', now() AT TIME ZONE 'UTC') now,
      LATERAL (SELECT 'n', (ARRAY['near', 'far', 'amqp', 'redis', 'app'])[n / 5 % 5 + 1] UNION ALL SELECT 'points', 'points' WHERE n % 5 = 0) m(field, target)
    SQL);

for ($turn = 0; true; usleep(50000)) {
    $missing = $db->query('SELECT max(orders) - (SELECT count(*) * 25 FROM commits) FROM quota')->fetchColumn();
    // The other producer does its half. The pauses spread the work over the time in which a fault strikes.
    for ($n = 0; $n < $missing / 2; $n += 25) {
        $db->beginTransaction();
        $save->execute();
        usleep(5000);
        if (0 === $turn++ % 10) {
            $db->rollBack();
            $db->exec('INSERT INTO rollbacks DEFAULT VALUES');
        } else {
            $db->commit();
        }
    }
}
