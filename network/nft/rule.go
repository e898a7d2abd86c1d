package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"reflect"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A Rule is a list of matches and then a verdict. The functions here return parts of one.
type Rule []expr.Any

// When joins parts into one rule.
func When(parts ...Rule) Rule { return slices.Concat(parts...) }

// Equal reports whether two rules have the same steps.
func (r Rule) Equal(other Rule) bool { return reflect.DeepEqual(r, other) }

// LinkKey is a link's name as the kernel compares it.
func LinkKey(name string) []byte {
	key := make([]byte, unix.IFNAMSIZ)
	copy(key, name)
	return key
}

// BigEndian is a port or an EtherType as it stands in a packet.
func BigEndian(number uint16) []byte { return binary.BigEndian.AppendUint16(nil, number) }

// A Field loads a part of a packet into a register.
type Field func(register uint32) expr.Any

func payload(base expr.PayloadBase, offset, length uint32) Field {
	return func(register uint32) expr.Any {
		return &expr.Payload{DestRegister: register, Base: base, Offset: offset, Len: length}
	}
}

func meta(key expr.MetaKey) Field {
	return func(register uint32) expr.Any { return &expr.Meta{Key: key, Register: register} }
}

// The fields that rules look at.
var (
	EtherType       = payload(expr.PayloadBaseLLHeader, 12, 2)
	Source          = payload(expr.PayloadBaseNetworkHeader, 12, 4)
	Destination     = payload(expr.PayloadBaseNetworkHeader, 16, 4)
	DestinationPort = payload(expr.PayloadBaseTransportHeader, 2, 2)
	VNI             = payload(expr.PayloadBaseTransportHeader, 12, 3) // of a UDP packet that is VXLAN
	Family          = meta(expr.MetaKeyNFPROTO)
	Protocol        = meta(expr.MetaKeyL4PROTO)
	InLink          = meta(expr.MetaKeyIIFNAME)
	OutLink         = meta(expr.MetaKeyOIFNAME)
)

// Is matches a field that begins with value.
func (f Field) Is(value []byte) Rule { return Rule{f(unix.NFT_REG_1), compare(expr.CmpOpEq, value)} }

// IsNot is the opposite of Is.
func (f Field) IsNot(value []byte) Rule {
	return Rule{f(unix.NFT_REG_1), compare(expr.CmpOpNeq, value)}
}

// Between matches a field from first to last.
func (f Field) Between(first, last []byte) Rule {
	return Rule{f(unix.NFT_REG_1), &expr.Range{Op: expr.CmpOpEq, Register: unix.NFT_REG_1, FromData: first, ToData: last}}
}

// Within matches an address in prefix.
func (f Field) Within(prefix netip.Prefix) Rule { return f.masked(expr.CmpOpEq, prefix) }

// Outside is the opposite of Within.
func (f Field) Outside(prefix netip.Prefix) Rule { return f.masked(expr.CmpOpNeq, prefix) }

func (f Field) masked(op expr.CmpOp, prefix netip.Prefix) Rule {
	return Rule{f(unix.NFT_REG_1), mask(net.CIDRMask(prefix.Bits(), 32)), compare(op, prefix.Masked().Addr().AsSlice())}
}

// In matches a field that is in a set.
func (f Field) In(s Set) Rule {
	return Rule{f(unix.NFT_REG_1), &expr.Lookup{SourceRegister: unix.NFT_REG_1, SetName: s.name}}
}

// NotIn is the opposite of In.
func (f Field) NotIn(s Set) Rule {
	return Rule{f(unix.NFT_REG_1), &expr.Lookup{SourceRegister: unix.NFT_REG_1, SetName: s.name, Invert: true}}
}

// PairIn matches two fields against a set of pairs.
func PairIn(first, second Field, s Set) Rule {
	next := uint32(unix.NFT_REG32_01)
	if s.keyType == LinkAndAddress {
		next = unix.NFT_REG_2 // a link's name fills a whole large register
	}
	return Rule{first(unix.NFT_REG_1), second(next), &expr.Lookup{SourceRegister: unix.NFT_REG_1, SetName: s.name}}
}

func compare(op expr.CmpOp, value []byte) expr.Any {
	return &expr.Cmp{Op: op, Register: unix.NFT_REG_1, Data: value}
}

func mask(bits []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: unix.NFT_REG_1, DestRegister: unix.NFT_REG_1, Len: 4, Mask: bits, Xor: make([]byte, 4)}
}

// Established matches the later packets of a connection, and ICMP errors about it.
var Established = Rule{
	&expr.Ct{Key: expr.CtKeySTATE, Register: unix.NFT_REG_1},
	mask(binary.NativeEndian.AppendUint32(nil, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)),
	compare(expr.CmpOpNeq, make([]byte, 4)),
}

// The verdicts.
var (
	Accept     = Rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	Drop       = Rule{&expr.Verdict{Kind: expr.VerdictDrop}}
	Reset      = Rule{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
	Masquerade = Rule{&expr.Masq{FullyRandom: true}}
	NoTrack    = Rule{&expr.Notrack{}}
)

// Jump goes on in another chain.
func Jump(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }
