<?php

/*
 * judge.php SEED COUNT prints random envelopes as Symfony encodes them, each with edits to make.
 * Given the edited ones on stdin, it makes the same edits through Symfony, and prints what differs.
 */

declare(strict_types=1);

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Stamp;
use Symfony\Component\Messenger\Transport\Serialization;

error_reporting(\E_ALL & ~\E_DEPRECATED);
foreach (['Messenger', 'Serializer', 'PropertyAccess'] as $component) {
    require "Symfony/Component/$component/autoload.php";
}

enum Suit
{
    case Hearts;
    case Spades;
}

class Node
{
    public function __construct(private mixed $a = null, protected mixed $b = null) {}
}

final class Flat
{
    public function __construct(public string $text = '') {}
}

final class OwnStamp implements Stamp\StampInterface
{
    public function __construct(public mixed $value = null) {}
}

function pick(array $choices): mixed
{
    return $choices[mt_rand(0, count($choices) - 1)];
}

function text(array $more = []): string
{
    return implode('', array_map(fn () => pick(['a', '"', "'", '\\', "\0", "\n", '/', 'é', '😀', ';r:1;', '}', ...$more]), range(0, mt_rand(0, 5))));
}

/** Objects go into $shared, from which later values may take them again. */
function value(array &$shared, int $depth): mixed
{
    switch (mt_rand(0, $depth < 4 ? 8 : 3)) {
        case 0: return pick([null, true, -7, \PHP_INT_MAX, 0.1, -0.0, \INF]);
        case 1: return text(["\xff"]);
        case 2: return pick(Suit::cases());
        case 3: return pick($shared);
        case 4: return [text() => value($shared, $depth + 1), 7 => value($shared, $depth + 1)];
        case 5:
            $pair = [value($shared, $depth + 1)];
            $pair[1] = &$pair[0];

            return $pair;
        case 6:
            $shared[] = $object = new stdClass();
            $object->inside = value($shared, $depth + 1);

            return $object;
        default: return $shared[] = new Node(value($shared, $depth + 1), value($shared, $depth + 1));
    }
}

function envelope(bool $php): Envelope
{
    // The date's first occurrence may be in a stamp that an edit removes.
    $shared = [new DateTimeImmutable('2026-01-02 03:04:05')];
    $envelope = new Envelope($php ? new Node(value($shared, 0), value($shared, 0)) : new Flat(text()));
    for ($n = mt_rand(0, 14); $n > 0; --$n) {
        $envelope = $envelope->with(match (mt_rand(0, 4)) {
            0 => new Stamp\DelayStamp(mt_rand()),
            1 => new Stamp\RedeliveryStamp(mt_rand(0, 9), $shared[0]),
            2 => new Stamp\ErrorDetailsStamp('Earlier', mt_rand(0, 9), text()),
            3 => new Stamp\SentToFailureTransportStamp(text()),
            4 => new OwnStamp($php ? value($shared, 2) : text()),
        });
    }

    return $envelope;
}

function edit(Envelope $e, array $edit): Envelope
{
    $error = new Stamp\ErrorDetailsStamp('Cause', 0, $edit['text']);
    $fresh = $e->withoutAll(Stamp\DelayStamp::class)->withoutAll(Stamp\RedeliveryStamp::class)->withoutAll(Stamp\SentToFailureTransportStamp::class);

    return match ($edit['kind']) {
        'retry' => $e->with($error, new Stamp\DelayStamp($edit['delay']), new Stamp\RedeliveryStamp(Stamp\RedeliveryStamp::getRetryCountFromEnvelope($e) + 1)),
        'fail' => $e->with($error, new Stamp\DelayStamp(0), new Stamp\RedeliveryStamp(0), new Stamp\SentToFailureTransportStamp($edit['text'])),
        'requeue' => $fresh,
        'forward' => $fresh->withoutAll(Stamp\ErrorDetailsStamp::class),
    };
}

/** What a worker would act on. Serialized together, the parts also show which objects they share. */
function meaning(Envelope $e): string
{
    return serialize([
        $e->getMessage(), $e->all(OwnStamp::class), $e->last(Stamp\DelayStamp::class)?->getDelay(), $e->last(Stamp\RedeliveryStamp::class)?->getRetryCount(),
        $e->last(Stamp\ErrorDetailsStamp::class)?->getExceptionMessage(), $e->last(Stamp\SentToFailureTransportStamp::class)?->getOriginalReceiverName(),
    ]);
}

mt_srand((int) $argv[1]);
$serializers = [new Serialization\PhpSerializer(), Serialization\Serializer::create()];
for ($i = 0; $i < (int) $argv[2]; ++$i) {
    $serializer = $serializers[(int) (0 === $i % 4)];
    $encoded = $serializer->encode(envelope(0 !== $i % 4));
    $edits = array_map(fn () => ['kind' => pick(['retry', 'retry', 'fail', 'requeue', 'forward']), 'text' => text(), 'delay' => mt_rand()], range(0, mt_rand(0, 12)));
    if (false === $line = fgets(STDIN)) {
        echo json_encode(['body' => $encoded['body'], 'headers' => json_encode($encoded['headers'] ?? []), 'edits' => $edits]), "\n";
        continue;
    }
    $ours = json_decode($line);
    $got = meaning($serializer->decode(['body' => $ours->Body, 'headers' => json_decode($ours->Headers, true)]));
    $want = meaning(array_reduce($edits, fn ($e, $edit) => $serializer->decode($serializer->encode(edit($e, $edit))), $serializer->decode($encoded)));
    $from = max(0, strspn($got ^ $want, "\0") - 60);
    echo $got === $want ? "same\n" : sprintf("envelope %d: got %s, want %s\n", $i, substr($got, $from, 120), substr($want, $from, 120));
}
