package fleet

import "slices"

// An announcement is
//
//	1  kind  sender[16]               (length name)*
//	2  kind  sender[16]  keyType[16]  (length name)*
//
// with each length a uvarint. Instances of different releases exchange them. Version 2 is only for keys that
// are not of type string.
const plainAnnouncement, typedAnnouncement = 1, 2

// NamesAtOnce is the most keys or tags in one announcement.
const NamesAtOnce = 256

// Announcements returns the messages that tell the fleet of an invalidation.
func (m *Member) Announcements(inv Invalidation) [][]byte {
	batches := slices.Collect(slices.Chunk(inv.Names, NamesAtOnce))
	if inv.Kind == OfAll {
		batches = [][]string{nil}
	}
	head := append([]byte{plainAnnouncement, byte(inv.Kind)}, m.id...)
	if inv.Kind == OfKeys && m.Keys.Type != "" {
		head[0] = typedAnnouncement
		head = append(head, m.Keys.Type...)
	}
	messages := make([][]byte, len(batches))
	for i, names := range batches {
		messages[i] = slices.Clone(head)
		for _, name := range names {
			messages[i] = appendString(messages[i], name)
		}
	}
	return messages
}

// DecodeAnnouncement reads what it cannot understand, such as a later version, as a Clear.
func DecodeAnnouncement(message []byte) (sender string, inv Invalidation) {
	sender, _, inv = decodeAnnouncement(message)
	return sender, inv
}

func decodeAnnouncement(message []byte) (sender, keyType string, inv Invalidation) {
	if len(message) < 2 || message[0] != plainAnnouncement && message[0] != typedAnnouncement {
		return "", "", Invalidation{Kind: OfAll}
	}
	in := reader{rest: message[2:]}
	sender = string(in.take(TokenSize))
	if message[0] == typedAnnouncement {
		keyType = string(in.take(TokenSize))
	}
	inv.Kind = Kind(message[1])
	for len(in.rest) > 0 {
		inv.Names = append(inv.Names, in.string())
	}
	if in.short || inv.Kind != OfKeys && inv.Kind != OfTags && inv.Kind != OfAll {
		return "", "", Invalidation{Kind: OfAll}
	}
	return sender, keyType, inv
}

// Hear applies an announcement to L1, unless it is this instance's own.
func (m *Member) Hear(message []byte) {
	switch sender, keyType, inv := decodeAnnouncement(message); {
	case sender == m.id:
	case inv.Kind == OfKeys && keyType != m.Keys.Type: // any of this type's keys may stand for the same row
		m.Distrust()
	default:
		m.ApplyUnattended(inv)
	}
}
