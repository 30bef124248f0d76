// Package pgnotify keeps the caches of many instances right through PostgreSQL's LISTEN and NOTIFY, with
// no cache server.
//
// It shares no values. A program goes on using its defter.Cache, and a [Listener] removes from it what any
// transaction has announced, when that transaction commits. [TriggerSQL] has a table announce its own writes.
// docs/postgres.md is the manual.
package pgnotify
