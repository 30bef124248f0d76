package cache

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io"
	"os"
)

// Save writes every item to w in go-cache's format, a gob of map[string]Item, after registering the
// type of each value with gob. It fails on a nil value. A slow w holds up no other call.
func (c *store) Save(w io.Writer) (err error) {
	items := c.snapshot()
	defer func() {
		// A panic is how gob refuses nil, and two types of one name.
		if recover() != nil {
			err = errors.New("Error registering item types with Gob library") //nolint:staticcheck // go-cache's text
		}
	}()
	for _, item := range items {
		gob.Register(item.Object)
	}
	return gob.NewEncoder(w).Encode(items)
}

// SaveFile is Save to the named file, which it leaves as it was if the items cannot be encoded.
func (c *store) SaveFile(fname string) error {
	var encoded bytes.Buffer
	if err := c.Save(&encoded); err != nil {
		return err
	}
	return os.WriteFile(fname, encoded.Bytes(), 0o666)
}

// Load reads what Save wrote, here or in go-cache, and adds the items whose keys are absent or
// expired. Their types must be registered with gob. After an error nothing has been added.
func (c *store) Load(r io.Reader) error {
	var items map[string]Item
	if err := gob.NewDecoder(r).Decode(&items); err != nil {
		return err
	}
	c.merge(items)
	return nil
}

// LoadFile is Load from the named file.
func (c *store) LoadFile(fname string) error {
	f, err := os.Open(fname)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // it was only read
	return c.Load(f)
}

func (c *store) merge(items map[string]Item) {
	c.inOneStep(func() {
		for k, item := range items {
			if old, found := engineOf(c).Peek(k); !found || old.Value.Expired() {
				must(engineOf(c).Set(k, item))
			}
		}
	})
}
