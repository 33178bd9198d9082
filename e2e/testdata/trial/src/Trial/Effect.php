<?php

declare(strict_types=1);

namespace App\Trial;

use Doctrine\ORM\Mapping as ORM;

#[ORM\Entity, ORM\Table('effects')]
class Effect
{
    public function __construct(#[ORM\Id, ORM\Column] public string $effect)
    {
    }
}
