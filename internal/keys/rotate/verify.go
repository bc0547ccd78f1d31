package rotate

import (
	"context"
	"slices"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/keys/verify"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// verify leads back to the migration if an object is stale, and stops at whatever a migration cannot mend.
func (r *rotation) verify(ctx context.Context) error {
	var report assurance.Report
	var judgement assurance.Judgement
	err := r.untilKnown(ctx, func() (_ verdict.Verdict, err error) {
		report, err = r.verifyOnce(ctx)
		judgement = report.Retires(r.state.oldKeys())
		return judgement.Verdict, err
	})
	if err != nil {
		return err
	}
	if needsMigration(report, r.result.Migrations) {
		r.stored = stale
		return nil
	}
	if len(judgement.Findings) > 0 && r.serverWentBack(ctx) {
		return nil
	}
	if err := pass("remove the old keys", judgement.Findings...); err != nil {
		return err
	}
	r.warn(report.Warnings...)
	r.stored = verified
	return nil
}

// needsMigration reports whether a resource that was migrated has stale objects. Repeating the migrations would not help any other.
func needsMigration(report assurance.Report, migrations migrate.Migrations) bool {
	return slices.ContainsFunc(report.Resources, func(resource assurance.ResourceReport) bool {
		migrated := slices.ContainsFunc(migrations, func(m migrate.Migration) bool { return m.Resource == resource.Resource })
		return migrated && resource.Count.Stale > 0
	})
}

func (r *rotation) verifyOnce(ctx context.Context) (assurance.Report, error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	o := verify.Options{
		File:        r.parsed[r.state.migrationFile()],
		Etcd:        r.etcd(),
		Starting:    func(catalog.Resource) {},
		KeysMayStay: true,
	}
	if r.UseKMS {
		connected, plugins := o.File.WithKMS(ctx)
		if err := plugins.Err(); err != nil {
			return assurance.Report{}, err
		}
		o.File = connected
	}
	for _, m := range r.result.Migrations {
		o.WriteKeyProofs = append(o.WriteKeyProofs, m.WriteKeyProof)
	}
	return verify.Run(ctx, r.cluster.Clients, o)
}
