package verdict

// InputError is a fault in what an operation was given, and not in the cluster. No verdict can be reached with it.
type InputError struct{ Err error }

func (e InputError) Error() string { return e.Err.Error() }
