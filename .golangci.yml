version: "2"
run:
  build-tags: [soak]
linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - forbidigo
    - lll
    - unconvert
    - wastedassign
  exclusions:
    rules:
      - {linters: [forbidigo], path-except: internal/consume/sched/}
      - {linters: [forbidigo, lll], path: _test\.go}
  settings:
    lll: {line-length: 140}
    forbidigo:
      forbid: [{pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$', msg: the scheduler reads no clock}]
    staticcheck:
      checks: [all, '-QF*', -ST1003] # all includes that each package has a doc comment
    # Imports point down the table of packages in docs/architecture.md. Each rule bars a layer to those beside and below it.
    depguard:
      rules:
        cmd:
          files: ['**/internal/**']
          deny: [{pkg: msgctl/cmd}, {pkg: github.com/spf13}]
        tests:
          files: ['!$test', '!**/bench/**', '!**/chaos/**', '!**/testenv/**']
          deny: [{pkg: msgctl/internal/testenv}]
        reports:
          files: ['**/internal/**', '!**/internal/{doctor,metrics}/**']
          deny: [{pkg: msgctl/internal/doctor}, {pkg: msgctl/internal/metrics}]
        commands:
          files: ['**/internal/{consume,browse,schema,stats,handler,inbox,produce,transport,fleet,history,pg,config,envelope,phpser}/**', '!$test']
          deny: [{pkg: msgctl/internal/failed}, {pkg: msgctl/internal/schema}, {pkg: msgctl/internal/stats}, {pkg: msgctl/internal/supervise}]
        worker:
          files: ['**/internal/{failed,browse,schema,stats,handler,inbox,produce,transport,fleet,history,pg,config,envelope,phpser}/**']
          deny: [{pkg: msgctl/internal/consume}]
        kinds:
          files: ['**/internal/consume/**']
          deny:
            - {pkg: msgctl/internal/handler/bridge, desc: &traits the worker knows only a handler's traits}
            - {pkg: msgctl/internal/handler/exec, desc: *traits}
            - {pkg: msgctl/internal/handler/http, desc: *traits}
            - {pkg: msgctl/internal/handler/sql, desc: *traits}
            - {pkg: msgctl/internal/handler/worker, desc: *traits}
        handler:
          files: ['**/internal/{inbox,produce,transport,fleet,history,pg,config,envelope,phpser}/**']
          deny: [{pkg: msgctl/internal/handler}, {pkg: msgctl/internal/browse}]
        inbox:
          files: ['**/internal/{inbox,produce,transport,fleet,history,pg,config,envelope,phpser}/**']
          deny: [{pkg: msgctl/internal/inbox}, {pkg: msgctl/internal/produce}]
        connections:
          files: ['**/internal/**', '**/cmd/**', '!**/internal/{pg,testenv}/**', '!$test']
          deny: [{pkg: github.com/jackc/pgx/v5/pgxpool, desc: only pg opens connections}]
        transport:
          files: ['**/internal/{config,symfony,envelope,phpser}/**']
          deny: [{pkg: msgctl/internal/transport}, {pkg: msgctl/internal/pg}]
        config:
          files: ['**/internal/{envelope,phpser}/**']
          deny: [{pkg: msgctl/internal/config}]
        envelope:
          files: ['**/internal/phpser/**']
          deny: [{pkg: msgctl/internal/envelope}]
        drivers:
          files: ['**/internal/consume/**', '!$test']
          deny: [{pkg: msgctl/internal/transport/, desc: the worker knows only the interfaces}]
        scheduler:
          files: ['**/internal/{consume/sched,keyed}/**', '!$test']
          list-mode: strict
          allow: [cmp$, math$, slices$, time$]
formatters:
  enable:
    - gofmt
