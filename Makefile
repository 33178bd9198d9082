GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

.PHONY: build demo test soak lint bench chaos

build:
	CGO_ENABLED=0 go build -trimpath -o bin/msgctl .

demo: build
	@scripts/install.sh demo
	@scripts/demo.sh

# Most of the end-to-end tests wait for a server, so more run at once than there are cores.
# They build the binary under test with the race detector.
test:
	@scripts/install.sh test
	go test -count=1 -parallel 8 -timeout 20m ./...

# The same tests, with the large backlogs and long outages.
soak:
	@scripts/install.sh test
	SOAK=1 go test -count=1 -parallel 4 -timeout 60m ./e2e

lint:
	$(GOLANGCI_LINT) run

chaos:
	@scripts/install.sh test
	go run ./chaos $(if $(SEED),-seed $(SEED))

bench:
	@scripts/install.sh test
	go run ./bench $(GROUPS)
