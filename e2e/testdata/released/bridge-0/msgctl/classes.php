<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

// These are outside Composer's autoloading, so that composer.json needs no change. During a deploy,
// one process can meet the copies of two releases.
if (!class_exists(Msgctl\Bridge::class, false)) {
    require __DIR__.'/src/BatchMiddleware.php';
    require __DIR__.'/src/Bridge.php';
    require __DIR__.'/src/CapturingSenders.php';
    require __DIR__.'/src/Connections.php';
    require __DIR__.'/src/FollowUpMiddleware.php';
    require __DIR__.'/src/Inbox.php';
    require __DIR__.'/src/InboxMiddleware.php';
    require __DIR__.'/src/Pipe.php';
    require __DIR__.'/src/Receivers.php';
}
