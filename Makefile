GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
QUICK = TestVerdicts|TestQueuesDrain|TestFailedCommands|TestStatsSplits|TestSymfonyHandlesWhatWeRelay|TestShopRuns
# The tests of large inputs are left to make soak.
LARGE = UnderAMemoryCap|TestOversizedHeaders|TestSendOfManyShortLines|TestLargeBacklogIsShared|TestDoctorNamesTheSnapshot

STACKS = $(or $(MSGCTL_STACKS),/var/tmp/msgctl-stacks-$(shell id -u))

# On a machine without Go, scripts/install.sh unpacks Debian's.
ifeq ($(shell command -v go),)
export PATH := $(PATH):$(STACKS)/go-1.26/bin
export NEEDS_GO = yes
endif

# The bundle's own tests run on the oldest Symfony, whose libraries suit Debian's PHP.
PHPUNIT = /usr/bin/php -d include_path=/usr/share/php:$(STACKS)/symfony-5.4/root/usr/share/php /usr/bin/phpunit -c bridge

CONCURRENT = ./internal/consume ./internal/handler/... ./internal/logbuffer ./internal/transport

# The compiler is quicker with fewer collections. The tests must not inherit that, since some measure memory. make lint does the vetting.
GO_TEST = GOGC=400 go test -vet=off -exec 'env -u GOGC' -count=1

.PHONY: build dist docs demo test quick soak fuzz lint bench chaos

build:
	@scripts/install.sh build
	CGO_ENABLED=0 go build -trimpath -o bin/msgctl .

dist:
	@scripts/install.sh build
	scripts/dist.sh

docs:
	@scripts/install.sh build
	go run ./manual >docs/reference/commands.md

demo: build
	@scripts/install.sh demo
	@scripts/demo.sh

# Most of the end-to-end tests wait for a server, so more run at once than there are cores.
test:
	@scripts/install.sh test
	$(PHPUNIT)
	$(GO_TEST) ./bridge ./cmd ./internal/... ./manual ./scripts/plain
	$(GO_TEST) -race -gcflags=all='-N -l -dwarf=false' $(CONCURRENT)
	$(GO_TEST) -ldflags=-w -parallel 8 -timeout 40m ./e2e -skip '$(LARGE)'

quick:
	@scripts/install.sh test
	$(PHPUNIT)
	go test -short ./bridge ./cmd ./internal/... ./manual
	go test -count=1 -ldflags=-w -parallel 8 ./e2e -run '$(QUICK)'

# As test, on every Symfony and with the workers under the race detector, with the large backlogs and long outages, many more simulations, and the broken builds that must be caught.
soak:
	@scripts/install.sh test
	go test -tags soak -count=1 -timeout 30m ./internal/consume/sched -seeds 50000
	go test -count=1 -race -skip TestSimulation ./internal/...
	SOAK=1 RACE=1 go test -tags soak -count=1 -p 1 -parallel 4 -timeout 90m ./e2e ./chaos

FUZZTIME ?= 3m
fuzz:
	@scripts/install.sh build
	for package in phpser envelope config symfony/files; do go test ./internal/$$package -run '^$$' -fuzz . -fuzztime $(FUZZTIME) -fuzzminimizetime 2s || exit; done

lint:
	@scripts/install.sh lint
	cd bridge && $(STACKS)/phpcs-3/bin/phpcs -q
	$(GOLANGCI_LINT) run
	for module in internal/testenv/sqsd internal/testenv/otlpd bench/riverbench scripts/image; do (cd $$module && $(GOLANGCI_LINT) run) || exit; done
	go run ./scripts/plain

chaos:
	@scripts/install.sh test
	go run ./chaos $(if $(SEED),-seed $(SEED)) $(if $(MESSAGES),-messages $(MESSAGES)) $(if $(FAULTS),-faults $(FAULTS))

bench:
	@scripts/install.sh test
	go run ./bench $(if $(GROUPS),$(GROUPS),-chart docs/performance.svg)
