<?php

declare(strict_types=1);

// What the trial needs beyond the shop's own libraries.
foreach (['Doctrine/ORM', 'Symfony/Bridge/Doctrine', 'Symfony/Component/Serializer', 'Symfony/Component/PropertyAccess'] as $library) {
    require_once "$library/autoload.php";
}
