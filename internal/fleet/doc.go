// Package fleet is what redistier and memcachetier share: the way of a load and of a write, records,
// outages, the backlog and statistics. It needs no client. Each tier supplies a [Store].
//
// Other modules build on it, and a user may upgrade the root module without them. So whatever a released
// module uses of this package must go on compiling and working: add to it, and add no method to Store or
// Driver. .ci/consume tests each release's modules on the present root.
//
// The words that it uses:
//
//   - L1 is an instance's local cache, and the server is the level that the instances share.
//   - A record is an entry as the server holds it, and a draft is a record on its way there.
//   - A token is a random value on the server. A record names the tokens that it depends on: one for each
//     tag, and a guard, which covers its part of the namespace.
//   - A lease is the right to load one key and store its record.
//   - An announcement tells the other instances of a write. A journal numbers the announcements.
//   - A key's name is its text, the same in every process.
//   - The backlog holds the invalidations that the server has yet to get.
//
// Two rules keep the fleet coherent, one for each level.
//
// On the server, everything that lets a value in is a token that must still be there. To invalidate is
// to delete a token, and no token is ever issued twice. So an item that the server evicts or loses can
// only cause a miss.
//
// In L1, every write is announced after the server has forgotten the old value. The announcement deletes
// the entry and supersedes any load under way, and a load that begins later cannot find the old value.
// Announcements are numbered, so an instance knows when it has missed one.
package fleet
