# Written by msgctl setup-bridge. To remove the bridge, delete this file, config/msgctl/ and the contents of var/cache/.
imports:
    - { resource: ../msgctl/bridge.php }
