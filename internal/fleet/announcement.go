package fleet

import "slices"

// An announcement is
//
//	version  kind  sender[16]  (length name)*
//
// with each length a uvarint. Instances of different releases exchange them.
const announcementVersion = 1

// NamesAtOnce is the most keys or tags in one announcement.
const NamesAtOnce = 256

// Announcements returns the messages that tell the fleet of an invalidation.
func (m *Member) Announcements(inv Invalidation) [][]byte {
	batches := slices.Collect(slices.Chunk(inv.Names, NamesAtOnce))
	if inv.Kind == OfAll {
		batches = [][]string{nil}
	}
	messages := make([][]byte, len(batches))
	for i, names := range batches {
		messages[i] = append([]byte{announcementVersion, byte(inv.Kind)}, m.id...)
		for _, name := range names {
			messages[i] = appendString(messages[i], name)
		}
	}
	return messages
}

// DecodeAnnouncement reads what it cannot understand, such as a later version, as a Clear.
func DecodeAnnouncement(message []byte) (sender string, inv Invalidation) {
	if len(message) < 2 || message[0] != announcementVersion {
		return "", Invalidation{Kind: OfAll}
	}
	in := reader{rest: message[2:]}
	sender = string(in.take(TokenSize))
	inv.Kind = Kind(message[1])
	for len(in.rest) > 0 {
		inv.Names = append(inv.Names, in.string())
	}
	if in.short || inv.Kind != OfKeys && inv.Kind != OfTags && inv.Kind != OfAll {
		return "", Invalidation{Kind: OfAll}
	}
	return sender, inv
}

// Hear applies an announcement to L1, unless it is this instance's own.
func (m *Member) Hear(message []byte) {
	if sender, inv := DecodeAnnouncement(message); sender != m.id {
		m.applyUnattended(inv)
	}
}
