package policy

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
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

var families = []nftables.TableFamily{nftables.TableFamilyIPv4, nftables.TableFamilyBridge}

// kernel keeps the kernel's tables as they are wanted.
type kernel struct {
	// loaded is what the kernel has; nil when that is in doubt.
	loaded ruleset
}

// doubt makes the next load look at the kernel first.
func (k *kernel) doubt() { k.loaded = nil }

// load makes the kernel have want, in one transaction.
func (k *kernel) load(want ruleset) error {
	if k.loaded != nil && k.loaded.equal(want) {
		return nil
	}
	conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
		return errors.Join(c.SetReadBuffer(socketBuffer), c.SetWriteBuffer(socketBuffer))
	}))
	if err != nil {
		return fmt.Errorf("open nftables: %w", err)
	}
	defer conn.CloseLasting() //nolint:errcheck // all answers were read
	before := k.loaded
	k.doubt()
	for _, family := range families {
		id := &nftables.Table{Family: family, Name: Table}
		old, present := before[family]
		wanted, needed := want[family]
		if before == nil {
			// A table that cannot be read has something in it that is not ours.
			if found, err := readTable(conn, id); err == nil && found.equal(wanted) {
				continue
			}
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
		return fmt.Errorf("load the nftables tables %s, which need the ip and bridge families: %s", Table, first)
	}
	k.loaded = want
	return nil
}

// changeTable queues the steps from old to want, in an order in which nothing refers to what is absent.
func changeTable(conn *nftables.Conn, id *nftables.Table, old, want table) error {
	for name, s := range want.sets {
		before, present := old.sets[name]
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
	for name, c := range want.chains {
		if _, present := old.chains[name]; !present {
			added := &nftables.Chain{Table: id, Name: name}
			if c.hook != nil {
				added.Type, added.Hooknum, added.Priority = nftables.ChainTypeFilter, c.hook, &c.priority
			}
			conn.AddChain(added)
		}
	}
	for name, c := range old.chains {
		if !c.equal(want.chains[name]) {
			conn.FlushChain(&nftables.Chain{Table: id, Name: name})
		}
	}
	for name, c := range want.chains {
		if !c.equal(old.chains[name]) {
			for _, r := range c.rules {
				conn.AddRule(&nftables.Rule{Table: id, Chain: &nftables.Chain{Name: name}, Exprs: r})
			}
		}
	}
	for name := range old.chains {
		if _, needed := want.chains[name]; !needed {
			conn.DelChain(&nftables.Chain{Table: id, Name: name})
		}
	}
	for name, s := range old.sets {
		if _, needed := want.sets[name]; !needed {
			conn.DelSet(s.in(id))
		}
	}
	return nil
}

// in returns the set as the library describes it.
func (s set) in(id *nftables.Table) *nftables.Set {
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

// readTable returns the kernel's table, or the zero table if there is none.
func readTable(conn *nftables.Conn, id *nftables.Table) (table, error) {
	tables, err := conn.ListTablesOfFamily(id.Family)
	at := slices.IndexFunc(tables, func(t *nftables.Table) bool { return t.Name == id.Name })
	if err != nil || at < 0 {
		return table{}, err
	}
	if tables[at].Flags != 0 {
		return table{}, errors.New("the table is dormant")
	}
	found := newTable()
	if err := readChains(conn, id, found); err != nil {
		return table{}, err
	}
	return found, readSets(conn, id, found)
}

func readChains(conn *nftables.Conn, id *nftables.Table, into table) error {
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
		found := chain{hook: c.Hooknum}
		if c.Priority != nil {
			found.priority = *c.Priority
		}
		for _, r := range rules {
			found.rules = append(found.rules, r.Exprs)
		}
		into.chains[c.Name] = found
	}
	return nil
}

func readSets(conn *nftables.Conn, id *nftables.Table, into table) error {
	all, err := conn.GetSets(id)
	if err != nil {
		return err
	}
	for _, s := range all {
		elements, err := conn.GetSetElements(s)
		if err != nil {
			return err
		}
		found, _ := into.set(s.Name, s.KeyType)
		for _, e := range elements {
			found.elements.Insert(element{string(e.Key), e.IntervalEnd})
		}
	}
	return nil
}

func (r ruleset) equal(other ruleset) bool { return maps.EqualFunc(r, other, table.equal) }

func (t table) equal(other table) bool {
	return maps.EqualFunc(t.chains, other.chains, chain.equal) &&
		maps.EqualFunc(t.sets, other.sets, func(a, b set) bool { return a.elements.Equal(b.elements) })
}

func (c chain) equal(other chain) bool { return reflect.DeepEqual(c, other) }
