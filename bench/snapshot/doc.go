// Package snapshot times the saving and restoring of a million entries, beside otter.
package snapshot
