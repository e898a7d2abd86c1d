package nft

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/mdlayher/netlink"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// A transaction is one datagram, and all its acknowledgements are queued before the first is read.
	// This is a limit, not an allocation.
	socketBuffer = 256 << 20
	// A message's list of elements has a 16-bit length, which the library lets overflow.
	elementsPerMessage = 1000
)

// Kernel keeps the kernel's tables as they are wanted.
type Kernel struct {
	// Name is the name of the tables, and Families all in which there may be one.
	Name     string
	Families []nftables.TableFamily
	// loaded is what the kernel has; nil when that is in doubt.
	loaded Ruleset
}

// Open connects to the kernel's nftables. The caller calls CloseLasting.
func Open() (*nftables.Conn, error) {
	conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
		return errors.Join(c.SetReadBuffer(socketBuffer), c.SetWriteBuffer(socketBuffer))
	}))
	if err != nil {
		return nil, fmt.Errorf("open nftables, which the kernel must have: %w", err)
	}
	return conn, nil
}

// Insert adds the elements of s to the kernel's set of that name, at a cost that does not depend on
// how many that has.
func Insert(id *nftables.Table, s Set) error {
	conn := new(nftables.Conn)
	return errors.Join(sendElements(conn.SetAddElements, s.in(id), s.elements), conn.Flush())
}

// Doubt makes the next load look at the kernel first.
func (k *Kernel) Doubt() { k.loaded = nil }

// Load makes the kernel have want, in one transaction.
func (k *Kernel) Load(want Ruleset) error {
	if k.loaded != nil && k.loaded.Equal(want) {
		return nil
	}
	conn, err := Open()
	if err != nil {
		return err
	}
	defer conn.CloseLasting() //nolint:errcheck // all answers were read
	before := k.loaded
	k.Doubt()
	for _, family := range k.Families {
		id := &nftables.Table{Family: family, Name: k.Name}
		old, present := before[family]
		wanted, needed := want[family]
		if before == nil {
			// A table that cannot be read has something in it that is not ours.
			found, err := ReadTable(conn, id)
			if err == nil && found.Equal(wanted) {
				continue
			}
			present = err == nil && found.Chains == nil // none to delete, which spares waiting for the kernel's RCU
		}
		if !present || !needed {
			conn.DelTable(conn.AddTable(id)) // deleting alone fails if there is none
		}
		if needed {
			if err := changeTable(conn, conn.AddTable(id), old, wanted); err != nil {
				return err
			}
		}
	}
	if err := conn.Flush(); err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n") // one failure brings one more for each later message
		return fmt.Errorf("load the nftables tables %s, which need the kernel to have their families: %s", k.Name, first)
	}
	k.loaded = want
	return nil
}

// changeTable queues the steps from old to want, in an order in which nothing refers to what is absent.
func changeTable(conn *nftables.Conn, id *nftables.Table, old, want Table) error {
	for name, s := range want.Sets {
		before, present := old.Sets[name]
		if !present {
			if err := conn.AddSet(s.in(id), nil); err != nil {
				return err
			}
		}
		err := errors.Join(
			sendElements(conn.SetDeleteElements, s.in(id), before.elements.Difference(s.elements)),
			sendElements(conn.SetAddElements, s.in(id), s.elements.Difference(before.elements)))
		if err != nil {
			return err
		}
	}
	for name, c := range want.Chains {
		if _, present := old.Chains[name]; !present {
			added := &nftables.Chain{Table: id, Name: name}
			if c.Hook != nil {
				added.Type, added.Hooknum, added.Priority = nftables.ChainTypeFilter, c.Hook, &c.Priority
			}
			if c.NAT {
				added.Type = nftables.ChainTypeNAT
			}
			conn.AddChain(added)
		}
	}
	for name, c := range old.Chains {
		if !c.equal(want.Chains[name]) {
			conn.FlushChain(&nftables.Chain{Table: id, Name: name})
		}
	}
	for name, c := range want.Chains {
		if !c.equal(old.Chains[name]) {
			for _, r := range c.Rules {
				conn.AddRule(&nftables.Rule{Table: id, Chain: &nftables.Chain{Name: name}, Exprs: r})
			}
		}
	}
	for name := range old.Chains {
		if _, needed := want.Chains[name]; !needed {
			conn.DelChain(&nftables.Chain{Table: id, Name: name})
		}
	}
	for name, s := range old.Sets {
		if _, needed := want.Sets[name]; !needed {
			conn.DelSet(s.in(id))
		}
	}
	return nil
}

// in returns the set as the library describes it.
func (s Set) in(id *nftables.Table) *nftables.Set {
	// Sets are found by name. Given no ID, the library would draw one from a global counter without a lock.
	described := &nftables.Set{Table: id, ID: 1, Name: s.name, KeyType: s.keyType, Interval: s.interval}
	if s.keyType == nftables.TypeIFName {
		described.KeyByteOrder = binaryutil.NativeEndian // or `nft list` shows empty names
	}
	return described
}

func sendElements(send func(*nftables.Set, []nftables.SetElement) error, s *nftables.Set, elements sets.Set[element]) error {
	// In order, because the kernel pairs each interval's start with the end that follows it.
	sorted := slices.SortedFunc(maps.Keys(elements), func(a, b element) int { return strings.Compare(a.key, b.key) })
	for chunk := range slices.Chunk(sorted, elementsPerMessage) {
		message := make([]nftables.SetElement, len(chunk))
		for i, e := range chunk {
			message[i] = nftables.SetElement{Key: []byte(e.key), IntervalEnd: e.intervalEnd}
		}
		if err := send(s, message); err != nil {
			return fmt.Errorf("set %s: %w", s.Name, err)
		}
	}
	return nil
}

// ReadTable returns the kernel's table, or the zero table if there is none.
func ReadTable(conn *nftables.Conn, id *nftables.Table) (Table, error) {
	tables, err := conn.ListTablesOfFamily(id.Family)
	at := slices.IndexFunc(tables, func(t *nftables.Table) bool { return t.Name == id.Name })
	if err != nil || at < 0 {
		return Table{}, err
	}
	if tables[at].Flags != 0 {
		return Table{}, errors.New("the table is dormant")
	}
	found := NewTable()
	if err := readChains(conn, id, found); err != nil {
		return Table{}, err
	}
	return found, readSets(conn, id, found)
}

func readChains(conn *nftables.Conn, id *nftables.Table, into Table) error {
	chains, err := conn.ListChainsOfTableFamily(id.Family)
	if err != nil {
		return err
	}
	for _, c := range chains {
		if c.Table.Name != id.Name {
			continue
		}
		if c.Policy != nil && *c.Policy != nftables.ChainPolicyAccept {
			return fmt.Errorf("chain %s drops by default", c.Name)
		}
		rules, err := conn.GetRules(id, c)
		if err != nil {
			return err
		}
		found := Chain{Hook: c.Hooknum, NAT: c.Type == nftables.ChainTypeNAT}
		if c.Priority != nil {
			found.Priority = *c.Priority
		}
		for _, r := range rules {
			found.Rules = append(found.Rules, r.Exprs)
		}
		into.Chains[c.Name] = found
	}
	return nil
}

func readSets(conn *nftables.Conn, id *nftables.Table, into Table) error {
	all, err := conn.GetSets(id)
	if err != nil {
		return err
	}
	for _, s := range all {
		elements, err := conn.GetSetElements(s)
		if err != nil {
			return err
		}
		found, _ := into.Set(s.Name, s.KeyType)
		for _, e := range elements {
			found.elements.Insert(element{string(e.Key), e.IntervalEnd})
		}
	}
	return nil
}
