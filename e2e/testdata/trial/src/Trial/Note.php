<?php

declare(strict_types=1);

namespace App\Trial;

final class Note
{
    /** Appends a line to a file, and returns how many such lines it has now. */
    public static function add(string $file, string $line): int
    {
        file_put_contents($file, "$line\n", \FILE_APPEND);

        return \count(array_keys(file($file, \FILE_IGNORE_NEW_LINES), $line));
    }
}
