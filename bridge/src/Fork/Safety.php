<?php

declare(strict_types=1);

namespace Msgctl\Fork;

/**
 * Knows whether this PHP can fork processes that share their compiled code.
 */
final class Safety
{
    /** These start no thread, open no connection and share no lock before a script uses them. */
    private const KNOWN = [
        'amqp', 'bcmath', 'bz2', 'calendar', 'core', 'ctype', 'curl', 'date', 'dba', 'dom', 'ds', 'exif', 'ffi', 'fileinfo', 'filter',
        'ftp', 'gd', 'gettext', 'gmp', 'hash', 'iconv', 'igbinary', 'imagick', 'imap', 'intl', 'json', 'ldap', 'lexbor', 'libxml',
        'mailparse', 'mbstring', 'memcached', 'msgpack', 'mysqli', 'mysqlnd', 'openssl', 'pcntl', 'pcre', 'pdo', 'pdo_mysql', 'pdo_pgsql',
        'pdo_sqlite', 'pgsql', 'phar', 'posix', 'random', 'readline', 'redis', 'reflection', 'session', 'shmop', 'simplexml', 'soap',
        'sockets', 'sodium', 'spl', 'sqlite3', 'standard', 'sysvmsg', 'sysvsem', 'sysvshm', 'tidy', 'tokenizer', 'uri', 'uuid', 'xml',
        'xmlreader', 'xmlwriter', 'xsl', 'yaml', 'zend opcache', 'zip', 'zlib',
    ];
    private const NEEDED = [
        'pcntl' => ['pcntl_exec', 'pcntl_fork', 'pcntl_waitpid'],
        'posix' => ['posix_setpgid'],
        'opcache' => ['opcache_get_status', 'opcache_invalidate'],
    ];
    private const SETTINGS_IN_THE_WAY = ['opcache.preload', 'opcache.file_cache_only', 'auto_prepend_file', 'auto_append_file'];

    /** @return string what it would take, or '' if it can */
    public static function obstacle(): string
    {
        if ('Linux' !== \PHP_OS_FAMILY || 'cli' !== \PHP_SAPI) {
            return "PHP's command line on Linux";
        }
        $steps = [];
        foreach (self::NEEDED as $extension => $functions) {
            if (array_filter($functions, 'function_exists') !== $functions) {
                $steps[] = "with the extension $extension";
            }
        }
        if (\extension_loaded('Zend OPcache') && !self::isSet('opcache.enable')) {
            $steps[] = 'with opcache.enable';
        }
        foreach (array_filter(self::SETTINGS_IN_THE_WAY, [self::class, 'isSet']) as $setting) {
            $steps[] = "without $setting";
        }
        foreach (self::unknown([...get_loaded_extensions(), ...get_loaded_extensions(true)]) as $extension) {
            // A process that is killed keeps APCu's lock for ever, but only if APCu is on.
            if ('apcu' !== $extension) {
                $steps[] = "without the extension $extension";
            } elseif (self::isSet('apc.enable_cli')) {
                $steps[] = 'without apc.enable_cli';
            }
        }

        return $steps ? "PHP's command line ".implode(' and ', $steps) : '';
    }

    /**
     * @param list<string> $extensions
     *
     * @return list<string>
     */
    public static function unknown(array $extensions): array
    {
        return array_values(array_unique(array_diff(array_map('strtolower', $extensions), self::KNOWN)));
    }

    private static function isSet(string $setting): bool
    {
        return false !== filter_var(\ini_get($setting), \FILTER_VALIDATE_BOOL, \FILTER_NULL_ON_FAILURE);
    }
}
