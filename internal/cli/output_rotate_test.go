package cli

import (
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	rotatecmd "github.com/svm-controller/svm-controller/internal/cli/rotate"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/rotate"
	"github.com/svm-controller/svm-controller/internal/migrate"
)

func fullRotation(m migrate.Migration) rotate.Result {
	return rotate.Result{
		Plan: rotate.Plan{
			Stages:    []rotate.Stage{rotate.AddKey, rotate.WriteKey, rotate.Migrate, rotate.Verify, rotate.RemoveKey},
			Done:      2,
			Resumed:   true,
			Resources: []string{"secrets"},
			NewKeys:   []keyconfig.Key{{Provider: "secretbox", Name: "k2"}},
			OldKeys:   []keyconfig.Key{{Provider: "aescbc", Name: escapes}},
			Archive:   "encryption.retired-1.yaml",
		},
		Migrations: migrate.Migrations{m}, Warnings: []string{"the servers show no hash"}, Unfinished: true,
	}
}

func rotateOutput(m migrate.Migration) printer.Result {
	return rotatecmd.NewOutput(fullRotation(m), false, false)
}
