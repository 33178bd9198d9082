<?php

declare(strict_types=1);

// PHP runs this before the console, in the parent of a worker's slots.
// A PHP that a handler starts with the same settings passes through it.
if (false !== getenv('MSGCTL_PARENT')) {
    require __DIR__.'/Forker.php';
    (new Msgctl\Fork\Forker())->serve();

    // Only a slot gets here. PHP has the console open already, but that file may be outdated, and all slots share its position.
    require realpath($_SERVER['SCRIPT_FILENAME']) ?: $_SERVER['SCRIPT_FILENAME'];
    exit;
}
