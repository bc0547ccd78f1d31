package apierror

import "time"

// RetryLimit returns how long errors of a class are retried. Outages are retried without limit:
// they end by themselves, or by the caller's deadline.
func RetryLimit(class Class, timeout time.Duration) (limit time.Duration, unlimited bool) {
	switch class {
	case Unreachable, Throttled:
		return 0, true
	case DependencyDown, Unexplained:
		return timeout, false
	case Denied, Local:
		return min(DeniedPatience, timeout), false
	default:
		return 0, false
	}
}
