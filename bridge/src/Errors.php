<?php

declare(strict_types=1);

namespace Msgctl;

use Symfony\Component\Messenger\Exception\DelayedMessageHandlingException;
use Symfony\Component\Messenger\Exception\HandlerFailedException;
use Symfony\Component\Messenger\Exception\UnrecoverableExceptionInterface;

/**
 * Looks inside exceptions.
 */
final class Errors
{
    /** @return iterable<\Throwable> an error and all that led to it, in every handler that failed */
    public static function causes(?\Throwable $error): iterable
    {
        for (; null !== $error; $error = $error->getPrevious()) {
            yield $error;
            foreach (\array_slice(self::wrapped($error), 1) as $other) { // the first is also the previous one
                yield from self::causes($other);
            }
        }
    }

    /** @return array<\Throwable> what each handler threw, if the error is one of those in which Symfony gathers that */
    public static function wrapped(\Throwable $error): array
    {
        return match (true) {
            method_exists($error, 'getWrappedExceptions') => $error->getWrappedExceptions(),
            $error instanceof HandlerFailedException => $error->getNestedExceptions(),
            $error instanceof DelayedMessageHandlingException => $error->getExceptions(),
            default => [],
        };
    }

    /** Whether some handler has said that the message must not run again. */
    public static function isUnrecoverable(\Throwable $error): bool
    {
        return $error instanceof UnrecoverableExceptionInterface || array_filter(self::wrapped($error), [self::class, 'isUnrecoverable']);
    }
}
