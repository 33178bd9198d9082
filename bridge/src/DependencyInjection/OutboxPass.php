<?php

declare(strict_types=1);

namespace Msgctl\DependencyInjection;

use Msgctl\Doctrine\Connections;
use Msgctl\Doctrine\Rows;
use Msgctl\Outbox\Guard;
use Msgctl\Outbox\OutboxSender;
use Msgctl\Outbox\OutboxSenders;
use Msgctl\Serializers;
use Msgctl\TransportSerializer;
use Msgctl\Worker\Attempts;
use Msgctl\Worker\Launch;
use Symfony\Component\DependencyInjection\Compiler\CompilerPassInterface;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Definition;
use Symfony\Component\DependencyInjection\Reference;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Transport\Sender\SenderInterface;
use Symfony\Component\Messenger\Transport\Sender\SendersLocator;
use Symfony\Component\Messenger\Transport\Sender\SendersLocatorInterface;
use Symfony\Component\Messenger\Transport\Serialization\PhpSerializer;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;
use Symfony\Component\Messenger\Transport\TransportInterface;

/**
 * Gives transports the outboxes of msgctl.yaml, and keeps Symfony's own workers away from those.
 */
final class OutboxPass implements CompilerPassInterface
{
    /** A parameter with the name of the outbox of each transport that has got one here. */
    public const OUTBOXES = 'msgctl.outboxes';
    private const SENDERS = 'messenger.senders_locator';

    public function process(ContainerBuilder $container): void
    {
        if (!$container->hasDefinition(WorkerPass::COMMAND)) {
            return;
        }
        $services = new Services($container);
        $settings = OwnSettings::of($container);
        $transports = Transports::find($container);
        $wanted = array_diff_key(array_intersect_key($settings->outboxes(), $transports), $this->findOwnOutboxes($container));

        $outboxes = [];
        $senders = [];
        foreach ($wanted as $name => $outbox) {
            $name = (string) $name;
            $isTransport = isset($transports[$outbox]);
            $outboxes[$name] = $isTransport ? $outbox : "$name.outbox";
            $container->setDefinition("msgctl.outbox_sender.$name", Services::define(OutboxSender::class, [
                $name,
                $transports[$name]->getArgument(0),
                $services->lazy(Transports::PREFIX.$name),
                $services->lazy($isTransport ? Transports::PREFIX.$outbox : $this->addOutbox($container, $name, $outbox)),
                Services::ref(Serializers::class),
            ], SenderInterface::class));
            $senders[$name] = new Reference("msgctl.outbox_sender.$name");
            $senders[Transports::PREFIX.$name] = $senders[$name];
        }
        $container->setParameter(self::OUTBOXES, $outboxes);
        if ($senders) {
            $this->route($container, $services, $senders);
        }

        $relayed = array_values(array_unique([...array_values($outboxes), ...$settings->relays()]));
        $ignored = array_diff_key($settings->ignoredBySymfony(), array_flip(Transports::withOwnInbox($container)));
        $services->add(Rows::class, [new Reference('messenger.receiver_locator'), Services::ref(Connections::class)]);
        $services->add(Guard::class, [$relayed, $ignored, ...Services::refs(Launch::class, Rows::class), Services::optional('logger')]);
        $services->listen(Guard::class, WorkerMessageReceivedEvent::class, 'checkMessage', \PHP_INT_MAX);
    }

    /** @return array<string, true> the transports that have an outbox in the application's own settings, as from Symfony 8.2 */
    private function findOwnOutboxes(ContainerBuilder $container): array
    {
        $blocks = $container->getExtensionConfig('messenger');
        foreach ($container->getExtensionConfig('framework') as $block) {
            $blocks[] = $block['messenger'] ?? [];
        }
        $found = [];
        foreach ($blocks as $block) {
            foreach ($block['transports'] ?? [] as $name => $transport) {
                if (\is_array($transport) && \array_key_exists('outbox', $transport)) {
                    $found[$name] = (bool) $transport['outbox'];
                }
            }
        }

        return array_filter($found);
    }

    /** @return string the id of a transport that only the OutboxSender knows */
    private function addOutbox(ContainerBuilder $container, string $target, string $dsn): string
    {
        if (!str_contains($dsn, ':') && !str_contains($dsn, '%')) {
            throw new \RuntimeException(
                "msgctl.yaml gives the transport \"$target\" the outbox \"$dsn\", which the application does not have: "
                ."add \"$dsn: 'doctrine://default?queue_name=$dsn'\" to the transports in messenger.yaml."
            );
        }
        $arguments = [new Definition(PhpSerializer::class), Services::ref(Attempts::class)];
        $serializer = Services::define(TransportSerializer::class, $arguments, SerializerInterface::class);
        $container->register("msgctl.outbox.$target", TransportInterface::class)
            ->setFactory([new Reference('messenger.transport_factory'), 'createTransport'])
            ->setArguments([$dsn, ['transport_name' => "$target.outbox"], $serializer]);

        return "msgctl.outbox.$target";
    }

    /**
     * Symfony's locator gets the senders in place of the transports, which it then never builds. The decorator covers any other locator.
     *
     * @param array<string, Reference> $senders
     */
    private function route(ContainerBuilder $container, Services $services, array $senders): void
    {
        $locator = $container->findDefinition(self::SENDERS);
        $stock = SendersLocator::class === $locator->getClass() ? Transports::inLocator($container, $locator->getArgument(1)) : [];
        if ($stock) {
            $locator->replaceArgument(1, $services->locator($senders + $stock));
        }
        $inner = new Reference(Services::id(OutboxSenders::class).'.inner');
        $services->add(OutboxSenders::class, [$inner, $services->locator($senders)], SendersLocatorInterface::class)
            ->setDecoratedService(self::SENDERS, null, -\PHP_INT_MAX);
    }
}
