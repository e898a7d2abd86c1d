package network

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/nftables"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/setup"
	"bootstrap/network/nft"
	"bootstrap/units"
)

// proxyTable is kube-proxy's, in its nftables mode.
const proxyTable = "kube-proxy"

// BeforeProxyCommand guards against a fault of kube-proxy 1.34. That empties the chain of an endpoint that
// has gone, and deletes it only at a later sync. At its start, it takes every endpoint's chain that it finds
// for complete (kubernetes/kubernetes#130119). So an endpoint that is back by then gets no traffic, however
// often kube-proxy is restarted.
var BeforeProxyCommand = cli.Command{
	Name: units.BeforeProxy, Usage: "what the service kube-proxy runs before it starts",
	Help: "Deletes the endpoint chains that kube-proxy has emptied, so that it writes them anew.",
	Run: func(ctx context.Context, _ cli.Call) error {
		if err := setup.RequireRoot(); err != nil {
			return err
		}
		// An older kernel takes a moment to see that nothing refers to a chain any more.
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		return bootstrap.Retry(ctx, func(context.Context) error { return deleteEmptiedChains() })
	},
}

func deleteEmptiedChains() error {
	conn, err := nft.Open()
	if err != nil {
		return err
	}
	defer conn.CloseLasting() //nolint:errcheck // all answers were read
	chains, err := conn.ListChainsOfTableFamily(nftables.TableFamilyIPv4)
	for _, chain := range chains {
		if chain.Table.Name != proxyTable || !strings.HasPrefix(chain.Name, "endpoint-") {
			continue
		}
		rules, readErr := conn.GetRules(chain.Table, chain)
		if err = errors.Join(err, readErr); readErr == nil && len(rules) == 0 {
			conn.DelChain(chain)
		}
	}
	if err := errors.Join(err, bootstrap.NotYet(conn.Flush())); err != nil {
		return fmt.Errorf("delete the empty chains in the table %s: %w", proxyTable, err)
	}
	return nil
}
