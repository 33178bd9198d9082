<?php

declare(strict_types=1);

namespace App\Bench;

use Doctrine\ORM\Mapping as ORM;

#[ORM\Entity, ORM\Table('peer_handled')]
class Effect
{
    #[ORM\Id, ORM\Column, ORM\GeneratedValue('IDENTITY')]
    public int $id;

    public function __construct(#[ORM\Column] public int $n)
    {
    }
}
