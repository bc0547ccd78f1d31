# What is released stays. Run from the root of the repository, through the Makefile.

# The release that record-release reads. Any revision that git knows will do.
RELEASE ?= dfa221b
# The release's exported API is committed, so that checking needs no git history and loads only one tree.
RELEASED_API := test/compat/testdata/api.export
PUBLIC_PACKAGES := github.com/svm-controller/svm-controller/pkg

.PHONY: bin/apidiff
bin/apidiff:
	go build -C hack/tools -o '$(CURDIR)/$@' golang.org/x/exp/cmd/apidiff

# apidiff exits with 0 whatever it finds.
.PHONY: verify-api
verify-api: bin/apidiff ## Fail if the Go API under pkg/ breaks code that was written for the release
	@broken=$$(bin/apidiff -m -incompatible $(RELEASED_API) $(PUBLIC_PACKAGES)) && \
		{ [ -z "$$broken" ] || { printf 'The released Go API is broken:\n%s\n' "$$broken" >&2; exit 1; }; }

.PHONY: record-release
record-release: bin/apidiff ## Record what a release offers and writes, for test/compat (RELEASE)
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && source="$$work/$(RELEASE)" && mkdir "$$source" && \
		git archive -o "$$work/source.tar" '$(RELEASE)' && tar -xf "$$work/source.tar" -C "$$source" && \
		go build -C "$$source" -o bin/ ./cmd/svm-controller ./cmd/kubectl-svm && \
		(cd "$$source" && '$(CURDIR)/bin/apidiff' -m -w '$(CURDIR)/$(RELEASED_API)' $(PUBLIC_PACKAGES)) && \
		$(GO_TEST) ./test/compat -record="$$source"
