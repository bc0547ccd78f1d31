// Package harness runs a real etcd, real kube-apiservers and this project's binaries on loopback,
// for the integration tests, the demo and the benchmark.
//
// A [Cluster]'s methods return errors. Tests use a [T], whose methods of the same names fail the
// test instead, clean up after it, and print the end of each log only when it fails:
//
//	h := harness.New(t, harness.Options{Encryption: harness.EncryptSecrets("k1")})
//	h.Install()
//	h.SeedSecrets("team-a", 100, 1024)
//	h.RotateKeys(harness.EncryptSecrets("k2", "k1"))
//	before := h.Snapshot(harness.Secrets)
//
//	h.StartController("--settle-period=1s")
//	h.Migrate(harness.SpecFor(harness.Secrets)) // or h.Submit and h.WaitPhase, or h.Plugin("migrate", "secrets")
//
//	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 100})
//	if diff := before.Diff(h.Snapshot(harness.Secrets)); diff != "" {
//		t.Error(diff)
//	}
//
// Tests that do not interfere share a cluster, which starts when the first of them asks for it.
// It outlives a -count repetition, so take names from [UniqueName]:
//
//	var shared = harness.Share(harness.Options{}, nil)
//
//	func TestMain(m *testing.M) { os.Exit(shared.Run(m)) }
//
//	func TestUpgrade(t *testing.T) {
//		h := shared.For(t)
//		w := h.InstallWidgets(harness.Widgets{}) // in a group of its own, stored as v1
//		h.SeedWidgets(w, "default", 20)
//		h.SetStorageVersion(w, "v2")
//		// ... migrate ...
//		h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 20})
//	}
//
// Faults come from [Cluster.StartProxy], [Cluster.StartBalancer], [Cluster.StartConversionWebhook]
// and [Cluster.StartAdmissionWebhook]:
//
//	proxy := h.StartProxy(func(r *http.Request) harness.Fault {
//		if r.Method == http.MethodPatch && rand.N(10) == 0 {
//			return harness.CutAfter()
//		}
//		return nil
//	})
//	h.StartControllerAs(harness.Via(proxy.URL, h.ControllerConfig()))
//
// Migrate, WaitPhase and WaitFor check every status that they see for contradictions. Poll rather than sleep, and
// never race for a state that passes by itself. Hold it, look, and then let go:
//
//   - a running migration, with [SlowObjects] objects at a maxQPS of 1, and then SetMaxQPS
//   - one request, with [Block] in a proxy
//   - a wait for a compaction, with --etcd-compaction-interval=0, and then Compact
//
// A wait must end when what it waits for can no longer happen. WaitFor, WaitPhase and EventuallyDuring fail as soon
// as the migration has ended, and WaitForLog and EventuallyWhile as soon as the program has.
//
// CPU time is what limits the tests. So unless [Options.Realistic] is set, each server has one thread, does not
// compress its replies, and leaves out of /metrics the histograms that the product never reads.
//
// Anything without a wrapper is one call away: h.Must(h.Servers[1].Restart(t.Context())).
//
// Nothing finishes deleting a namespace, and nothing collects garbage before StartGarbageCollector.
package harness
