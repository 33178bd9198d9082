services:
    _defaults:
        autowire: true
        autoconfigure: true

    App\Full\:
        resource: ../src/Full/
        exclude: ../src/Full/ProductViewed.php
