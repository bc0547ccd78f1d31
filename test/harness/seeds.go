package harness

import (
	"os"
	"strconv"
	"testing"
)

// Seeds returns the seeds of a property test: PREFIX_SEEDS of them, or else a few, from FIRST_SEED or 1.
func Seeds(tb testing.TB, prefix string, few uint64) (seeds []uint64) {
	tb.Helper()
	number := func(name string, fallback uint64) uint64 {
		if os.Getenv(name) == "" {
			return fallback
		}
		n, err := strconv.ParseUint(os.Getenv(name), 10, 64)
		if err != nil {
			tb.Fatalf("%s: %v", name, err)
		}
		return n
	}
	first := number("FIRST_SEED", 1)
	for i := range number(prefix+"_SEEDS", few) {
		seeds = append(seeds, first+i)
	}
	return seeds
}
