<?php

declare(strict_types=1);

namespace Msgctl\Protocol;

/**
 * What msgctl tells a worker process about Doctrine's connections, as it starts that process.
 */
final class Setup
{
    /**
     * @param list<string> $consumed those that hold the transports which the worker reads
     * @param list<string> $homes    those that hold any transport or inbox
     * @param list<string> $writable others that an earlier process has seen writable
     */
    public function __construct(public array $consumed = [], public array $homes = [], public array $writable = [])
    {
    }

    public static function fromJson(string $json): self
    {
        $fields = json_decode($json, true, flags: \JSON_THROW_ON_ERROR);

        return new self($fields['consumed'] ?? [], $fields['homes'] ?? [], $fields['writable'] ?? []);
    }
}
