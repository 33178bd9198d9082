<?php

declare(strict_types=1);

namespace Msgctl;

use Composer\InstalledVersions;
use Symfony\Component\HttpKernel\Kernel;

/**
 * The versions of this bundle and of the Symfony around it.
 */
final class Version
{
    /** Rises with each change that msgctl and the bundle must make together, or that safety needs. msgctl refuses another number. */
    public const PROTOCOL = 4;
    /** The version of msgctl that this bundle comes with. msgctl doctor reports another one. */
    public const RELEASE = '0.3.0';

    public static function ofSymfony(): string
    {
        $known = method_exists(InstalledVersions::class, 'getVersion') && InstalledVersions::isInstalled('symfony/messenger');

        return ($known ? InstalledVersions::getVersion('symfony/messenger') : null) ?? Kernel::VERSION;
    }

    /** A branch such as dev-main counts as the newest. */
    public static function isSymfonyAtLeast(string $wanted): bool
    {
        $version = self::ofSymfony();

        return str_starts_with($version, 'dev-') || version_compare($version, $wanted, '>=');
    }
}
