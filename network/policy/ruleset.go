package policy

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A ruleset is this package's tables as plain values, which can be compared. It is empty while no
// policy exists.
type ruleset map[nftables.TableFamily]table

type table struct {
	chains map[string]chain
	sets   map[string]set
}

func newTable() table { return table{map[string]chain{}, map[string]set{}} }

type chain struct {
	hook     *nftables.ChainHook // nil for a chain that is jumped to
	priority nftables.ChainPriority
	rules    []rule
}

// A rule is a list of matches and then a verdict. The functions below return parts of one.
type rule []expr.Any

func when(parts ...rule) rule { return slices.Concat(parts...) }

type set struct {
	name     string
	keyType  nftables.SetDatatype
	interval bool
	elements sets.Set[element]
}

type element struct {
	key         string
	intervalEnd bool
}

var (
	addressAndAddress = nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeIPAddr)
	addressAndPort    = nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetService)
	linkAndAddress    = nftables.MustConcatSetType(nftables.TypeIFName, nftables.TypeIPAddr)
)

// set returns the set of that name, and whether this call made it.
func (t table) set(name string, keyType nftables.SetDatatype) (s set, made bool) {
	if s, found := t.sets[name]; found {
		return s, false
	}
	t.sets[name] = set{name: name, keyType: keyType, elements: sets.New[element]()}
	return t.sets[name], true
}

// rangeSet makes a set of address ranges, which must be sorted and must not touch.
func (t table) rangeSet(name string, ranges []netipx.IPRange) set {
	s := set{name: name, keyType: nftables.TypeIPAddr, interval: true, elements: sets.New[element]()}
	for _, r := range ranges {
		s.add(r.From().AsSlice())
		// The kernel wants the first address after the range, and none after 255.255.255.255.
		if after := r.To().Next(); after.IsValid() {
			s.elements.Insert(element{key: string(after.AsSlice()), intervalEnd: true})
		}
	}
	t.sets[name] = s
	return s
}

// add adds the element that is made of fields, each padded to whole registers.
func (s set) add(fields ...[]byte) {
	var key []byte
	for _, field := range fields {
		key = append(key, field...)
		key = append(key, make([]byte, -len(key)&(unix.NFT_REG32_SIZE-1))...)
	}
	s.elements.Insert(element{key: string(key)})
}

func linkKey(name string) []byte {
	key := make([]byte, unix.IFNAMSIZ)
	copy(key, name)
	return key
}

func bigEndian(number uint16) []byte { return binary.BigEndian.AppendUint16(nil, number) }

// A field loads a part of a packet into a register.
type field func(register uint32) expr.Any

func payload(base expr.PayloadBase, offset, length uint32) field {
	return func(register uint32) expr.Any {
		return &expr.Payload{DestRegister: register, Base: base, Offset: offset, Len: length}
	}
}

func meta(key expr.MetaKey) field {
	return func(register uint32) expr.Any { return &expr.Meta{Key: key, Register: register} }
}

var (
	etherType       = payload(expr.PayloadBaseLLHeader, 12, 2)
	source          = payload(expr.PayloadBaseNetworkHeader, 12, 4)
	destination     = payload(expr.PayloadBaseNetworkHeader, 16, 4)
	destinationPort = payload(expr.PayloadBaseTransportHeader, 2, 2)
	protocol        = meta(expr.MetaKeyL4PROTO)
	inLink          = meta(expr.MetaKeyIIFNAME)
	outLink         = meta(expr.MetaKeyOIFNAME)
)

// is matches a field that begins with value.
func (f field) is(value []byte) rule {
	return rule{f(unix.NFT_REG_1), &expr.Cmp{Op: expr.CmpOpEq, Register: unix.NFT_REG_1, Data: value}}
}

func (f field) between(first, last []byte) rule {
	return rule{f(unix.NFT_REG_1), &expr.Range{Op: expr.CmpOpEq, Register: unix.NFT_REG_1, FromData: first, ToData: last}}
}

func (f field) within(prefix netip.Prefix) rule {
	return f.between(prefix.Masked().Addr().AsSlice(), netipx.PrefixLastIP(prefix).AsSlice())
}

func (f field) in(s set) rule {
	return rule{f(unix.NFT_REG_1), &expr.Lookup{SourceRegister: unix.NFT_REG_1, SetName: s.name}}
}

// pairIn matches two fields against a set of pairs.
func pairIn(first, second field, s set) rule {
	next := uint32(unix.NFT_REG32_01)
	if s.keyType == linkAndAddress {
		next = unix.NFT_REG_2 // a link's name fills a whole large register
	}
	return rule{first(unix.NFT_REG_1), second(next), &expr.Lookup{SourceRegister: unix.NFT_REG_1, SetName: s.name}}
}

var (
	established = rule{
		&expr.Ct{Key: expr.CtKeySTATE, Register: unix.NFT_REG_1},
		&expr.Bitwise{
			SourceRegister: unix.NFT_REG_1, DestRegister: unix.NFT_REG_1, Len: 4, Xor: make([]byte, 4),
			Mask: binary.NativeEndian.AppendUint32(nil, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED),
		},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: unix.NFT_REG_1, Data: make([]byte, 4)},
	}
	accept = rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop   = rule{&expr.Verdict{Kind: expr.VerdictDrop}}
)

func jump(chain string) rule { return rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }
