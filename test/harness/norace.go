//go:build !race

package harness

const raceDetector, slowdown = false, 1
