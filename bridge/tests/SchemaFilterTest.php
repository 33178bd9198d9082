<?php

declare(strict_types=1);

namespace Msgctl\Tests;

use Doctrine\DBAL\Schema\Table;
use Msgctl\Doctrine\SchemaFilter;
use PHPUnit\Framework\TestCase;

final class SchemaFilterTest extends TestCase
{
    public function testOnlyMsgctlsTablesAreHidden(): void
    {
        $filter = new SchemaFilter(['messenger_inbox', 'ops."Seen"']);
        $hidden = ['msgctl.workers', 'msgctl.history_id_seq', 'messenger_inbox', 'public.messenger_inbox', 'ops."Seen"', '"Seen"'];
        $shown = ['messenger_messages', 'msgctl_notes', 'shop.msgctl', 'messenger_inbox_archive', 'shop.seen'];

        foreach ([...$hidden, ...$shown] as $name) {
            $this->assertSame(\in_array($name, $shown, true), $filter($name), $name);
            $this->assertSame(\in_array($name, $shown, true), $filter(new Table($name)), $name);
        }
    }
}
