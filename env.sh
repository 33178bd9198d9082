W="consume async --until-empty -q"; C4=--concurrency=4
