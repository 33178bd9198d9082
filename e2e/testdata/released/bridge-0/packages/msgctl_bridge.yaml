# Written by msgctl setup-bridge. Delete this file and config/msgctl/ to remove the bridge.
imports:
    - { resource: ../msgctl/bridge.php }
