GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

.PHONY: build demo test lint bench chaos

build:
	CGO_ENABLED=0 go build -trimpath -o bin/msgctl .

demo: build
	@scripts/install.sh demo
	@scripts/demo.sh

# Most of the end-to-end tests wait for a server, so more run at once than there are cores.
test:
	@scripts/install.sh test
	go test -race -count=1 -parallel 4 -timeout 20m ./...

lint:
	go vet ./...
	go run $(GOLANGCI_LINT) run

chaos:
	@scripts/install.sh test
	go run ./chaos $(if $(SEED),-seed $(SEED))

bench:
	@scripts/install.sh test
	go run ./bench
