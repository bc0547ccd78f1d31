package main

import (
	"context"

	"github.com/dustin/go-humanize"
)

type benchCase struct {
	name string
	run  func(*bench, context.Context) (result, error)
}

func allCases() []benchCase {
	return []benchCase{
		{"secrets", (*bench).rotateSecrets},
		{"first-migration", (*bench).firstMigration},
		{"fuller-etcd", (*bench).fullerEtcd},
		{"round-trip", (*bench).distantServer},
		{"webhook", (*bench).conversionWebhook},
		{"few-stale", (*bench).fewStale},
		{"first-write", (*bench).timeToFirstWrite},
		{"many-crds", (*bench).manyCRDs},
		{"bundle", (*bench).upgradeBundle},
		{"check", (*bench).checkRelease},
		{"many-secrets", (*bench).manySecrets},
		{"large-secrets", (*bench).largeSecrets},
		{"million", (*bench).million},
		{"million-counted", (*bench).millionCounted},
		{"large-server", (*bench).largeServer},
		{"inspect", (*bench).inspectSnapshot},
		{"idle", (*bench).idle},
	}
}

func caseNames() []string {
	var names []string
	for _, c := range allCases() {
		names = append(names, c.name)
	}
	return names
}

func count(n int) string { return humanize.Comma(int64(n)) }
