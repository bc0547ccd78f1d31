.DEFAULT_GOAL := help

# K8S_VERSION chooses the Kubernetes release, unless KUBEBUILDER_ASSETS is set. By default it is the newest that
# can be downloaded.
CHAOS_SEEDS ?= 100
KEY_VERDICT_SEEDS ?= 150
# Passed on to go test, the demo and the benchmark.
ARGS ?=

MODULES := . hack/dist examples/operator
GOLANGCI_LINT_VERSION := 2.12.2
GOLANGCI_LINT := bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
# The linter's cache is keyed by content and holds absolute paths. Shared between checkouts, it reports another's files.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/bin/golangci-lint-cache
# go test cannot see that the binaries under test changed, so it must not cache. Most tests wait
# more than they compute, so more of them run at once than there are cores.
GO_TEST := go test -count=1 -parallel=8 -timeout=30m

# Each hack/*.mk may add its own targets to this list.
GENERATORS := generate-api generate-operator-role generate-go
include $(wildcard hack/*.mk)

# Some generators read what an earlier one wrote.
.NOTPARALLEL:
.PHONY: help build servers kine test-unit test test-long test-race test-main-paths chaos key-verdicts fuzz demo bench lint generate generate-api generate-operator-role generate-go verify clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build svm-controller and kubectl-svm into bin/
	go build -o bin/ ./cmd/svm-controller ./cmd/kubectl-svm

servers: ## Download or build Kubernetes and etcd for the tests (K8S_VERSION)
	@go run ./test/servers

kine:
	@go run ./test/servers -kine

UNIT_TESTS := ./cmd/... ./internal/... ./pkg/... ./test/bench/... ./test/docs/...
# These have the tests whose names begin with TestMainPath. Between them, those cover every command and controller.
QUICK_PACKAGES := $(addprefix ./test/integration/,keys rotation mirror controller plugin engine trigger upgrade)
OTHER_PACKAGES = $(filter-out $(shell go list $(QUICK_PACKAGES)),$(shell go list ./test/integration/... ./test/compat ./test/harness))

test-unit: ## Run the tests that need no server, with the race detector
	go test -race $(UNIT_TESTS) $(ARGS)

test: servers ## Run the unit tests, and every command and controller against real servers (K8S_VERSION)
	go test $(UNIT_TESTS) $(ARGS)
	$(GO_TEST) -run ^TestMainPath $(QUICK_PACKAGES) $(ARGS)

test-long: kine ## Run all other tests: faults, restores, Helm, and a few seeds of each seeded test (K8S_VERSION)
	$(GO_TEST) -skip ^TestMainPath $(QUICK_PACKAGES) $(ARGS)
	@$(GO_TEST) $(OTHER_PACKAGES) $(ARGS)
	cd hack/dist && $(GO_TEST) ./... $(ARGS)

test-main-paths: servers ## Run the integration tests with MainPath in their name (K8S_VERSION)
	$(GO_TEST) -run MainPath ./test/integration/... $(ARGS)

test-race: kine ## Run all tests three times, with the race detector in the binaries too
	$(GO_TEST) -race -count=3 -timeout=3h ./... $(ARGS)

chaos: servers ## Run the chaos test (CHAOS_SEEDS)
	CHAOS_SEEDS=$(CHAOS_SEEDS) $(GO_TEST) -timeout=6h ./test/integration/chaos $(ARGS)

key-verdicts: servers ## Test verify's verdicts about keys against reality (KEY_VERDICT_SEEDS)
	KEY_VERDICT_SEEDS=$(KEY_VERDICT_SEEDS) $(GO_TEST) -timeout=6h -v ./test/integration/verdict $(ARGS)

FUZZ_TIME ?= 30s
fuzz: ## Run each fuzz test for a while (FUZZ_TIME)
	@grep -roE --include='*_test.go' '^func Fuzz\w+' internal pkg | while IFS=: read -r file test; do \
		go test -run '^$$' -fuzz "^$${test#func }$$" -fuzztime $(FUZZ_TIME) "./$${file%/*}" || exit; done

demo: ## Watch CRD upgrades and a key rotation on a throwaway cluster (KEEP=1 leaves it running)
	@echo 'Building the demo. The first build takes a few minutes.'
	@go build -o bin/ ./test/demo
	@bin/demo $(if $(filter-out 0 false no,$(KEEP)),--keep) $(ARGS)

bench: ## Run the benchmark (ARGS=--help lists its options)
	@go build -o bin/ ./test/bench
	@bin/bench $(ARGS)

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint
	$(foreach module,$(MODULES) hack/kine,(cd $(module) && go vet ./... && '$(CURDIR)/$(GOLANGCI_LINT)' run --allow-serial-runners ./...) &&) true

$(GOLANGCI_LINT):
	hack/install-golangci-lint.sh $(GOLANGCI_LINT_VERSION) '$@'

generate: $(GENERATORS) ## Regenerate code, the CRD, the chart and the reference pages

generate-api:
	go tool -modfile=hack/tools/go.mod controller-gen object crd paths=./pkg/apis/... output:crd:dir=deploy/crd

generate-operator-role:
	cd examples/operator && go tool -modfile=../../hack/tools/go.mod controller-gen rbac:roleName=widget-operator paths=. output:rbac:dir=.

generate-go:
	go generate ./...

# Checksums, not git status, so that uncommitted work does not count as a difference.
CHECKSUMS = find . \( -name .git -o -path ./bin -o -path ./dist \) -prune -o -type f -exec cksum {} + | sort

verify: ## Fail if generated files or go.mod are out of date
	@mkdir -p bin && $(CHECKSUMS) > bin/checksums
	@$(MAKE) --no-print-directory generate
	@$(CHECKSUMS) | diff bin/checksums - || { echo 'These files were out of date and are now regenerated: commit them.' >&2; exit 1; }
	$(foreach module,$(MODULES) hack/tools hack/kubernetes hack/kine,go -C $(module) mod tidy -diff &&) true

clean: ## Remove bin/ and dist/
	rm -rf bin dist
