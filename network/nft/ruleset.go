// Package nft holds nftables tables as plain values, and makes the kernel's equal to them.
package nft

import (
	"maps"
	"net/netip"
	"reflect"

	"github.com/google/nftables"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A Ruleset is the tables of one name.
type Ruleset map[nftables.TableFamily]Table

// A Table is chains and sets by name.
type Table struct {
	Chains map[string]Chain
	Sets   map[string]Set
}

// NewTable makes an empty table.
func NewTable() Table { return Table{map[string]Chain{}, map[string]Set{}} }

// A Chain accepts what none of its rules decides.
type Chain struct {
	Hook     *nftables.ChainHook // nil for a chain that is jumped to
	Priority nftables.ChainPriority
	NAT      bool
	Rules    []Rule
}

// A Set is a named set of a table.
type Set struct {
	name     string
	keyType  nftables.SetDatatype
	interval bool
	elements sets.Set[element]
}

type element struct {
	key         string
	intervalEnd bool
}

// The types of pairs that a Set can hold.
var (
	AddressAndAddress = nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeIPAddr)
	AddressAndPort    = nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetService)
	LinkAndAddress    = nftables.MustConcatSetType(nftables.TypeIFName, nftables.TypeIPAddr)
)

// Set returns the set of that name, and whether this call made it.
func (t Table) Set(name string, keyType nftables.SetDatatype) (s Set, made bool) {
	if s, found := t.Sets[name]; found {
		return s, false
	}
	t.Sets[name] = Set{name: name, keyType: keyType, elements: sets.New[element]()}
	return t.Sets[name], true
}

// AddressSet makes a set of single addresses.
func (t Table) AddressSet(name string, addresses ...netip.Addr) Set {
	s, _ := t.Set(name, nftables.TypeIPAddr)
	for _, address := range addresses {
		s.Add(address.AsSlice())
	}
	return s
}

// RangeSet makes a set of address ranges, which must be sorted and must not touch.
func (t Table) RangeSet(name string, ranges []netipx.IPRange) Set {
	s := Set{name: name, keyType: nftables.TypeIPAddr, interval: true, elements: sets.New[element]()}
	for _, r := range ranges {
		s.Add(r.From().AsSlice())
		// The kernel wants the first address after the range, and none after 255.255.255.255.
		if after := r.To().Next(); after.IsValid() {
			s.elements.Insert(element{key: string(after.AsSlice()), intervalEnd: true})
		}
	}
	t.Sets[name] = s
	return s
}

// Add adds the element that is made of fields, each padded to whole registers.
func (s Set) Add(fields ...[]byte) {
	var key []byte
	for _, field := range fields {
		key = append(key, field...)
		key = append(key, make([]byte, -len(key)&(unix.NFT_REG32_SIZE-1))...)
	}
	s.elements.Insert(element{key: string(key)})
}

// Equal reports whether the kernel would treat the two alike.
func (r Ruleset) Equal(other Ruleset) bool { return maps.EqualFunc(r, other, Table.Equal) }

// Equal reports whether the kernel would treat the two alike.
func (t Table) Equal(other Table) bool {
	return maps.EqualFunc(t.Chains, other.Chains, Chain.equal) &&
		maps.EqualFunc(t.Sets, other.Sets, func(a, b Set) bool { return a.elements.Equal(b.elements) })
}

func (c Chain) equal(other Chain) bool { return reflect.DeepEqual(c, other) }
