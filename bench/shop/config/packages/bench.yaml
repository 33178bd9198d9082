framework:
    messenger:
        transports:
            async: 'doctrine://default?queue_name=async'
            memory: 'memory://'
