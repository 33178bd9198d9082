<?php

// Prints what Doctrine's schema diff would do to the database. Arguments: peer.php and a schema_filter.

declare(strict_types=1);

require $argv[1];

$app = new Peer\App(Peer\DEFAULTS);
$db = $app->db();
$db->getConfiguration()->setSchemaAssetsFilter(static fn (mixed $asset): bool => (bool) preg_match($argv[2], is_string($asset) ? $asset : $asset->getName()));
$manager = $db->createSchemaManager();

$wanted = new Doctrine\DBAL\Schema\Schema([], [], $manager->createSchemaConfig());
$wanted = $app->transport($app->define('async'))->configureSchema($wanted, $db, static fn (): bool => true) ?? $wanted;

$diff = $manager->createComparator()->compareSchemas($manager->introspectSchema(), $wanted);
echo implode("\n", $db->getDatabasePlatform()->getAlterSchemaSQL($diff));
