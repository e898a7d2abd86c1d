package addons

import (
	_ "embed"
	"net/netip"
	"strings"
)

// CoreDNSImage is the image of the cluster's DNS server.
const CoreDNSImage = "registry.k8s.io/coredns/coredns:v1.12.1"

//go:embed coredns.yaml
var coreDNS string

// CoreDNS is the cluster's DNS server, which answers for domain at serviceIP.
func CoreDNS(domain string, serviceIP netip.Addr) Manifest {
	values := strings.NewReplacer("$DOMAIN", domain, "$SERVICE_IP", serviceIP.String(), "$IMAGE", CoreDNSImage)
	return Manifest{Name: "coredns", Content: []byte(values.Replace(coreDNS))}
}
