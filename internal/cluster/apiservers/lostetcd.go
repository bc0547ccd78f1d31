package apiservers

import "slices"

// LostEtcdSince reports whether a server's watch on etcd was cut after an earlier state, which voids what CheckLists showed then.
func (s State) LostEtcdSince(earlier State) bool {
	return slices.ContainsFunc(s.Servers, func(server Server) bool {
		at := earlier.indexOf(server.Metrics)
		if at < 0 {
			return false
		}
		was := earlier.Servers[at]
		return server.cutWatches > was.cutWatches || server.LostEtcd && !was.LostEtcd
	})
}
