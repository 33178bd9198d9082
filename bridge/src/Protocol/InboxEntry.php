<?php

declare(strict_types=1);

namespace Msgctl\Protocol;

/**
 * Where and as what a message is recorded once it has been handled.
 */
final class InboxEntry
{
    /**
     * @param string       $table         quoted for SQL
     * @param bool         $native        whether the application records it itself, as from Symfony 8.2
     * @param list<string> $transactional the transports to which a message can be sent in a transaction on the connection
     */
    public function __construct(
        public string $connection,
        public string $table,
        public string $consumer,
        public string $id,
        public bool $native = false,
        public array $transactional = [],
    ) {
    }
}
