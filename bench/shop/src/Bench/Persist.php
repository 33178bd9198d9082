<?php

declare(strict_types=1);

namespace App\Bench;

use App\Message\OrderPlaced;
use Doctrine\DBAL\Connection;
use Doctrine\ORM\EntityManager;
use Doctrine\ORM\ORMSetup;

require_once 'Doctrine/ORM/autoload.php';

final class Persist
{
    private EntityManager $entities;

    public function __construct(Connection $db)
    {
        $config = ORMSetup::createAttributeMetadataConfig([__DIR__], isDevMode: true);
        $config->enableNativeLazyObjects(true);
        $this->entities = new EntityManager($db, $config);
    }

    public function __invoke(OrderPlaced $order): void
    {
        $this->entities->persist(new Effect($order->n));
        $this->entities->flush();
        $this->entities->clear();
    }
}
