# What is released stays. Run from the root of the repository, through the Makefile.

# The release that record-release reads. Any revision that git knows will do.
RELEASE ?= c73a039

.PHONY: record-release
record-release: ## Record what a release offers and writes, for test/compat (RELEASE)
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && source="$$work/$(RELEASE)" && mkdir "$$source" && \
		git archive -o "$$work/source.tar" '$(RELEASE)' && tar -xf "$$work/source.tar" -C "$$source" && \
		go build -C "$$source" -o bin/ ./cmd/svm-controller ./cmd/kubectl-svm && \
		$(GO_TEST) ./test/compat -record="$$source"
