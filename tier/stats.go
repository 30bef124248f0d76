// Package tier holds what the shared tiers have in common. It depends on no client, so a package that
// exports metrics can take any tier's [Source]:
//
//	prom.RegisterTier(nil, "products", products)
package tier

// A Source is a tier of any kind and types.
type Source interface{ Stats() Stats }

// Stats describes one instance's dealings with the shared server. The local cache has its own, in which
// every L1 miss is a load, whether the server or the loader answered it.
type Stats struct {
	SharedHits uint64 // L1 misses that the server answered, with a value or with "not found"
	Loads      uint64 // keys that went to the loader
	LeaseWaits uint64 // L1 misses that waited for another instance
	Unreadable uint64 // records of another version or shape, or damaged, that were read as misses
	Unshared   uint64 // loaded values kept from the server by their size or an error of the Codec
	Errors     uint64 // failed calls to the server, and lost subscriptions
	Resyncs    uint64 // times L1 was dropped because an invalidation may have been missed

	Pending   int   // invalidations that the server has yet to get
	Degraded  bool  // the server is out of reach, others' writes go unheard, or invalidations are pending
	LastError error // the latest cause of Errors, Unreadable or Unshared; it stays after recovery
}
