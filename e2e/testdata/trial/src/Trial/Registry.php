<?php

declare(strict_types=1);

namespace App\Trial;

use App\Database;
use Doctrine\ORM\Configuration;
use Doctrine\ORM\EntityManager;
use Doctrine\ORM\Mapping\Driver\AttributeDriver;
use Doctrine\Persistence\ManagerRegistry;
use Doctrine\Persistence\ObjectManager;
use Doctrine\Persistence\ObjectRepository;

/** Adds an entity manager that, as on Symfony 5.4 without lazy services, cannot be reopened. */
final class Registry extends Database implements ManagerRegistry
{
    private ?EntityManager $manager = null;

    public function getManager(?string $name = null): EntityManager
    {
        if (null === $this->manager) {
            $config = new Configuration();
            $config->setMetadataDriverImpl(new AttributeDriver([]));
            if (\PHP_VERSION_ID >= 80400 && method_exists($config, 'enableNativeLazyObjects')) {
                $config->enableNativeLazyObjects(true);
            } else {
                $config->setProxyDir(sys_get_temp_dir());
                $config->setProxyNamespace('Proxies');
            }
            $this->manager = new EntityManager($this->getConnection(), $config);
        }

        return $this->manager;
    }

    /** @return array<string, EntityManager> */
    public function getManagers(): array { return ['default' => $this->getManager()]; }
    /** @return array<string, string> */
    public function getManagerNames(): array { return ['default' => 'default']; }
    public function getDefaultManagerName(): string { return 'default'; }
    public function resetManager(?string $name = null): ObjectManager { return $this->getManager(); }
    public function getManagerForClass(string $class): ?ObjectManager { return null; }
    public function getRepository(string $persistentObject, ?string $persistentManagerName = null): ObjectRepository { return $this->getManager()->getRepository($persistentObject); }
}
