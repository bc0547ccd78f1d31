LESS_EVIDENCE_SEEDS ?= 150

.PHONY: less-evidence
less-evidence: servers ## Test that no failed request or missing permission turns a no into a yes (LESS_EVIDENCE_SEEDS, LESS_EVIDENCE_ALL=1)
	LESS_EVIDENCE_SEEDS=$(LESS_EVIDENCE_SEEDS) $(GO_TEST) -v -timeout=12h -run LessEvidence ./test/integration/... $(ARGS)
