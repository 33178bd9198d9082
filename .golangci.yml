version: "2"
linters:
  default: standard
  enable:
    - errorlint
    - unconvert
    - wastedassign
formatters:
  enable:
    - gofmt
