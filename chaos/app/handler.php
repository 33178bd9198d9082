<?php

// Writes each attempt to the ledger before it answers. Some orders fail once, and a few always.

declare(strict_types=1);

$replies = fopen('php://fd/3', 'w');
$ledger = fopen('ledger', 'a');
while (false !== $line = fgets(STDIN)) {
    $record = json_decode($line, true, flags: JSON_THROW_ON_ERROR);
    $n = $record['payload']['n'];
    $result = 0 === $n % 997 || (0 === $n % 101 && 1 === $record['attempt']) ? 'retry' : 'ack';
    usleep(0 === $n % 20 ? 5000 : 0);
    fwrite($ledger, "$n {$record['message_id']} {$record['attempt']} {$record['transport']} $result\n");
    fwrite($replies, json_encode(['id' => $record['id'], 'result' => $result, 'prefetch' => 50])."\n");
}
