ROTATION_SEEDS ?= 150

CHANGE_SEEDS ?= 12

.PHONY: rotation-kills rotation-mistakes rotation-changes
rotation-kills: servers ## Kill rotate at every write, and run it again (ROTATION_SEEDS, FIRST_SEED)
	ROTATION_KILL_SEEDS=$(ROTATION_SEEDS) $(GO_TEST) -v -timeout=12h -run ARotationKilled ./test/integration/rotation $(ARGS)

rotation-mistakes: servers ## Rotate through an operator's mistakes (ROTATION_SEEDS, FIRST_SEED, K8S_VERSION)
	ROTATION_MISTAKE_SEEDS=$(ROTATION_SEEDS) $(GO_TEST) -v -timeout=12h -run OperatorsMistakes ./test/integration/rotation $(ARGS)

rotation-changes: servers ## Both of those for rotate --to and --abort, on three servers (CHANGE_SEEDS, FIRST_SEED, K8S_VERSION)
	CHANGE_KILL_SEEDS=$(CHANGE_SEEDS) CHANGE_MISTAKE_SEEDS=$(CHANGE_SEEDS) $(GO_TEST) -v -timeout=12h -run ChangeOfTheFile ./test/integration/rotation $(ARGS)
