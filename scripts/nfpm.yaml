name: msgctl
version: ${VERSION}
version_schema: none
arch: ${ARCH}
section: admin
maintainer: ${MAINTAINER}
license: MIT
description: |
  runs and operates Symfony Messenger's queues on PostgreSQL
  It handles messages in order of priority, relays an outbox, keeps an inbox,
  shows the backlog and clears failures, beside Symfony's own workers.
recommends: [ca-certificates]
umask: 0o022
contents:
  - {src: "${PARTS}/msgctl", expand: true, dst: /usr/bin/msgctl, file_info: {mode: 0o755}}
  - {src: "${PARTS}/man/*", expand: true, dst: /usr/share/man/man1/}
  - {src: "${PARTS}/bash", expand: true, dst: /usr/share/bash-completion/completions/msgctl}
  - {src: "${PARTS}/zsh", expand: true, dst: /usr/share/zsh/vendor-completions/_msgctl}
  - {src: "${PARTS}/fish", expand: true, dst: /usr/share/fish/vendor_completions.d/msgctl.fish}
  - {src: examples/deploy/msgctl@.service, dst: /lib/systemd/system/msgctl@.service}
  - {dst: /etc/msgctl, type: dir}
  - {src: LICENSE, dst: /usr/share/doc/msgctl/copyright}
  - {src: README.md, dst: /usr/share/doc/msgctl/README.md}
  - {src: CHANGELOG.md, dst: /usr/share/doc/msgctl/CHANGELOG.md}
  - {src: docs, dst: /usr/share/doc/msgctl/docs, type: tree}
  - {src: examples/deploy/*, dst: /usr/share/doc/msgctl/examples/deploy/}
