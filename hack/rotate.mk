ROTATION_SEEDS ?= 150

.PHONY: rotation-kills rotation-mistakes
rotation-kills: servers ## Kill rotate at every write, and run it again (ROTATION_SEEDS, FIRST_SEED)
	ROTATION_KILL_SEEDS=$(ROTATION_SEEDS) $(GO_TEST) -v -timeout=12h -run KilledAtEveryWrite ./test/integration/rotation $(ARGS)

rotation-mistakes: servers ## Rotate through an operator's mistakes (ROTATION_SEEDS, FIRST_SEED, K8S_VERSION)
	ROTATION_MISTAKE_SEEDS=$(ROTATION_SEEDS) $(GO_TEST) -v -timeout=12h -run OperatorsMistakes ./test/integration/rotation $(ARGS)
