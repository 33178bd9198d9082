<?php

declare(strict_types=1);

namespace Msgctl\Protocol;

/**
 * A message as a transport stores it.
 */
final class Encoded
{
    /** @param array<string, mixed> $headers */
    public function __construct(public string $body, public array $headers = [])
    {
    }

    /** @param array{body: string, headers?: array<string, mixed>} $fields */
    public static function fromArray(array $fields): self
    {
        return new self($fields['body'], $fields['headers'] ?? []);
    }

    /** @return array{body: string, headers: array<string, mixed>} */
    public function toArray(): array
    {
        return ['body' => $this->body, 'headers' => $this->headers];
    }

    /** Whether a text column of PostgreSQL can hold the body, and JSON can carry it unchanged. */
    public function isText(): bool
    {
        return preg_match('//u', $this->body) && !str_contains($this->body, "\0");
    }

    /** @throws \JsonException if they are not UTF-8 */
    public function headersAsJson(): string
    {
        return json_encode($this->headers, \JSON_THROW_ON_ERROR);
    }
}
