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

// CoreDNS is the cluster's DNS server, which answers for domain at serviceIP. It starts with one replica,
// and whoever scales it is not overruled. A cluster that is to outlive a machine has two, kept apart.
func CoreDNS(domain string, serviceIP netip.Addr, redundant bool) Manifest {
	replicas, unspread := "", "ScheduleAnyway"
	if redundant {
		replicas, unspread = "replicas: 2", "DoNotSchedule"
	}
	values := strings.NewReplacer("$DOMAIN", domain, "$SERVICE_IP", serviceIP.String(), "$IMAGE", CoreDNSImage, "$REPLICAS", replicas, "$UNSPREAD", unspread)
	return Manifest{Name: "coredns", Content: []byte(values.Replace(coreDNS))}
}
