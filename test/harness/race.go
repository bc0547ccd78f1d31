//go:build race

package harness

// The race detector makes the tests, their proxies and the programs several times slower.
const raceDetector, slowdown = true, 4
