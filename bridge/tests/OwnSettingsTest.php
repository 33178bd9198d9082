<?php

declare(strict_types=1);

namespace Msgctl\Tests;

use Msgctl\DependencyInjection\OwnSettings;
use PHPUnit\Framework\TestCase;

final class OwnSettingsTest extends TestCase
{
    private const FILE = <<<'YAML'
        transports:
          plain: 'doctrine://default'
          orders: {outbox: db_outbox, inbox: true}
          mail: {outbox: db_outbox, inbox: {table_name: seen}}
          events: {relay_to: {transport: orders}, ordered: {enabled: false}}
          steps: {ordered: ~, inbox: off}
        when@test:
          transports:
            orders: {outbox: ~}
            plain: {outbox: '%env(OUTBOX_DSN)%'}
        YAML;

    /** @dataProvider savings */
    public function testFileReadsTheSameHoweverItWasSaved(string $text): void
    {
        $settings = OwnSettings::parse($text, 'prod');

        $this->assertSame(['orders' => 'db_outbox', 'mail' => 'db_outbox'], $settings->outboxes());
        $this->assertSame(['events'], $settings->relays());
        $this->assertSame(['orders' => 'inbox', 'mail' => 'inbox', 'steps' => 'ordered'], $settings->ignoredBySymfony());
        $this->assertSame(['seen'], $settings->inboxTables());
    }

    /** @return iterable<string, array{string}> */
    public static function savings(): iterable
    {
        yield 'clean' => [self::FILE];
        yield 'CRLF and a byte-order mark' => ["\u{FEFF}".str_replace("\n", "\r\n", self::FILE)];
        yield 'blank lines and a document marker' => ["---\n\n".str_replace("\n", "\n\n", self::FILE)."\n\n"];
        yield 'UTF-16' => [mb_convert_encoding("\u{FEFF}".self::FILE, 'UTF-16LE')];
    }

    public function testEnvironmentHasItsOwnBlock(): void
    {
        $this->assertSame(['plain' => '%env(OUTBOX_DSN)%', 'mail' => 'db_outbox'], OwnSettings::parse(self::FILE, 'test')->outboxes());
    }

    public function testFileMayBeEmpty(): void
    {
        foreach (['', "# nothing yet\n", 'transports: ~'] as $text) {
            $this->assertSame([], OwnSettings::parse($text, 'prod')->outboxes());
        }
    }
}
