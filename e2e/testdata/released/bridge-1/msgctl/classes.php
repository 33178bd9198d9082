<?php

// Written by msgctl setup-bridge, which overwrites any change.

declare(strict_types=1);

// These classes are outside Composer's autoloading, so that composer.json needs no change. Some may be loaded
// already: a cache of an earlier bridge includes their files itself, and during a deploy one process can meet two releases.
(static function (): void {
    foreach ([
        'Attempt', 'Batch', 'BatchMiddleware', 'Bridge', 'CapturingSender', 'CapturingSenders', 'Connections', 'FollowUpMiddleware', 'Inbox',
        'InboxMiddleware', 'Limiters', 'Pipe', 'Receivers', 'Release', 'Replies', 'RollbackMiddleware', 'SettingsCommand', 'Verbosity',
    ] as $name) {
        if (!class_exists("Msgctl\\$name", false)) {
            require_once __DIR__."/src/$name.php";
        }
    }
})();
