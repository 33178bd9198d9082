version: "2"
run:
  build-tags: [soak]
linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - forbidigo
    - unconvert
    - wastedassign
  exclusions:
    rules:
      - {linters: [forbidigo], path-except: internal/consume/sched/}
      - {linters: [forbidigo], path: _test\.go}
  settings:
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
          files: ['!$test', '!**/bench/**', '!**/chaos/**']
          deny: [{pkg: msgctl/internal/testenv}]
        reports:
          files: ['**/internal/{doctor,metrics,search,tracing,supervise,console,consume,failed,fleet,schema,stats,handler,inbox,produce,transport,config,envelope,phpser}/**']
          deny: [{pkg: msgctl/internal/doctor}, {pkg: msgctl/internal/metrics}, {pkg: msgctl/internal/search}]
        commands:
          files: ['**/internal/{consume,failed,fleet,schema,stats,handler,inbox,produce,transport,config,envelope,phpser}/**']
          deny: [{pkg: msgctl/internal/failed}, {pkg: msgctl/internal/fleet}, {pkg: msgctl/internal/schema}, {pkg: msgctl/internal/stats}]
        worker:
          files: ['**/internal/{failed,fleet,schema,stats,handler,inbox,produce,transport,config,envelope,phpser}/**']
          deny: [{pkg: msgctl/internal/consume}]
        handler:
          files: ['**/internal/{inbox,produce,transport,config,envelope,phpser}/**']
          deny: [{pkg: msgctl/internal/handler}]
        inbox:
          files: ['**/internal/{inbox,produce,transport,config,envelope,phpser}/**']
          deny: [{pkg: msgctl/internal/inbox}, {pkg: msgctl/internal/produce}]
        transport:
          files: ['**/internal/{config,envelope,phpser}/**']
          deny: [{pkg: msgctl/internal/transport}]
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
