<?php

// Writes each message's effect, and then takes a while over some. Locks on files, which end with the process, show what runs at once.

declare(strict_types=1);

/** @return resource|null the first of the files that nobody has locked */
function lockOne(string ...$names)
{
    foreach ($names as $name) {
        if (flock($file = fopen("$name.lock", 'c'), \LOCK_EX | \LOCK_NB)) {
            return $file;
        }
    }
    file_put_contents('overlaps', "$names[0]\n", \FILE_APPEND);

    return null;
}

$url = parse_url(getenv('DATABASE_URL'));
$replies = fopen('php://fd/3', 'w');
while (false !== $line = fgets(STDIN)) {
    ['id' => $id, 'transport' => $queue, 'payload' => ['account' => $account, 'step' => $step]] = json_decode($line, true);
    $locks = [lockOne("$queue-$account"), 'calls' === $queue ? lockOne('limit-1', 'limit-2', 'limit-3') : null];
    try {
        $db ??= new PDO("pgsql:host={$url['host']};port={$url['port']};dbname=".ltrim($url['path'], '/'), $url['user'], $url['pass']);
        $db->prepare('INSERT INTO effects (queue, account, step) VALUES (?, ?, ?)')->execute([$queue, $account, $step]);
        usleep(0 === (3 * $account + $step) % 41 ? 2_500_000 : 0);
        $result = 'ack';
    } catch (PDOException) {
        [$db, $result] = [null, 'unavailable'];
    }
    $locks = null;
    fwrite($replies, json_encode(['id' => $id, 'result' => $result])."\n");
}
