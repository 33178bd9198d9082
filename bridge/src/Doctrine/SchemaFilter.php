<?php

declare(strict_types=1);

namespace Msgctl\Doctrine;

/**
 * Hides msgctl's tables from Doctrine's schema diff, which would propose to drop them.
 */
final class SchemaFilter
{
    /** @param list<string> $inboxes the table_name of each */
    public function __construct(private array $inboxes)
    {
    }

    /** @param string|object $asset a table or a sequence, or its name */
    public function __invoke(string|object $asset): bool
    {
        $name = match (true) {
            \is_string($asset) => $asset,
            method_exists($asset, 'getObjectName') => $asset->getObjectName()->toString(),
            default => $asset->getName(),
        };
        $name = self::plain($name);
        $table = substr(strrchr(".$name", '.'), 1);
        foreach (array_map([self::class, 'plain'], $this->inboxes) as $inbox) {
            // Doctrine leaves the schema out of a name if that is the current one.
            if ($inbox === $name || $inbox === $table || str_ends_with($inbox, ".$name")) {
                return false;
            }
        }

        return !str_starts_with($name, 'msgctl.');
    }

    private static function plain(string $name): string
    {
        return strtolower(str_replace('"', '', $name));
    }
}
