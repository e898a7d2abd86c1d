package network

import (
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/google/nftables/expr"
)

// A rule, or a part of one, in nft's words and in the kernel's.
type rule struct {
	text  string
	steps []expr.Any
}

// all joins matches and a verdict into one rule.
func all(parts ...rule) (joined rule) {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.text
		joined.steps = append(joined.steps, part.steps...)
	}
	joined.text = strings.Join(texts, " ")
	return joined
}

// addressField is one of the two addresses in an IPv4 header.
type addressField struct {
	name   string
	offset uint32
}

var (
	source      = addressField{"ip saddr", 12}
	destination = addressField{"ip daddr", 16}
	masquerade  = rule{"masquerade fully-random", []expr.Any{&expr.Masq{FullyRandom: true}}}
)

func (f addressField) load() expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.offset, Len: net.IPv4len}
}

func (f addressField) in(prefix netip.Prefix) rule    { return f.compare("", expr.CmpOpEq, prefix) }
func (f addressField) notIn(prefix netip.Prefix) rule { return f.compare("!= ", expr.CmpOpNeq, prefix) }

func (f addressField) compare(sign string, op expr.CmpOp, prefix netip.Prefix) rule {
	return rule{fmt.Sprintf("%s %s%s", f.name, sign, prefix), []expr.Any{
		f.load(),
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: net.IPv4len, Mask: net.CIDRMask(prefix.Bits(), 32), Xor: make([]byte, net.IPv4len)},
		&expr.Cmp{Op: op, Register: 1, Data: prefix.Addr().AsSlice()},
	}}
}
