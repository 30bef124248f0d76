// Package forecast measures how near a forecast comes to real caches, and what it costs.
package forecast
