CRD_VERDICT_SEEDS ?= 200

.PHONY: crd-verdicts
crd-verdicts: servers ## Test check's verdicts against reality, and print the counts (CRD_VERDICT_SEEDS)
	CRD_VERDICT_SEEDS=$(CRD_VERDICT_SEEDS) CRD_CHANGE_SEEDS=$(CRD_VERDICT_SEEDS) $(GO_TEST) -v -timeout=6h ./test/integration/crdverdict $(ARGS)

CRD_KILL_SEEDS ?= 168

.PHONY: crd-kills
crd-kills: servers ## Kill upgrade and repair at each write, with a client writing meanwhile (CRD_KILL_SEEDS)
	CRD_KILL_SEEDS=$(CRD_KILL_SEEDS) $(GO_TEST) -v -timeout=6h -run TestKilledAtEveryWrite ./test/integration/upgrade $(ARGS)

SIMULATION_SEEDS ?= 150

.PHONY: simulation
simulation: servers ## Compare what check predicts of random schemas with a real API server (SIMULATION_SEEDS)
	SIMULATION_SEEDS=$(SIMULATION_SEEDS) $(GO_TEST) -v -timeout=6h ./test/integration/simulation $(ARGS)

UNATTENDED_SEEDS ?= 150

.PHONY: unattended
unattended: servers ## Install random histories of releases with only the controller running, and print the counts (UNATTENDED_SEEDS)
	UNATTENDED_SEEDS=$(UNATTENDED_SEEDS) $(GO_TEST) -v -timeout=6h -run TestUnattendedHistories ./test/integration/upgrade $(ARGS)
