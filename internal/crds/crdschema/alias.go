// Package crdschema forwards to package model.
package crdschema

import crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"

type (
	Schemas = crdmodel.Schemas
	View    = crdmodel.View
)

var (
	Parse   = crdmodel.ParseSchemas
	Overlap = crdmodel.Overlap
)
