//go:build race

package defter

const raceEnabled = true
