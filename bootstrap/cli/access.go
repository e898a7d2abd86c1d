package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cluster"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/pki"
	"bootstrap/bootstrap/setup"
)

// Token is `bootstrap token`.
var Token = Command{
	Name: "token", Argument: "[create | list | revoke ID]", Usage: "make a join token; on a master, also list and revoke them",
	Help: "Before there is a master, it makes up a token, to give to the master and its nodes.\n" +
		"On a master it makes one that the master accepts, and prints the whole command that joins with it.\n\n" +
		"bootstrap token\nbootstrap token --token-ttl 1h\nbootstrap token --role master\nbootstrap token revoke abcdef",
	MostArgs: 2, Settings: []string{"token-ttl", "role"},
	Run: runToken,
}

// mastersTokenTTL is short, because the cluster's keys lie in a Secret for as long.
const mastersTokenTTL = 2 * time.Hour

func runToken(ctx context.Context, call Call) error {
	settings, err := call.Settings()
	if err != nil {
		return err
	}
	action := strings.Join(call.Args, " ")
	id, revoke := strings.CutPrefix(action, "revoke ")
	if !revoke && action != "" && action != "create" && action != "list" {
		return bootstrap.Refuse("expected create, list or revoke ID; see `bootstrap token --help`")
	}
	forMasters := settings.Roles.Has(config.Master)
	if action == "" && !forMasters && !host.Exists(kube.SuperAdminConf) {
		if host.Exists(kube.CACert) {
			fmt.Fprintln(call.Stderr, "note: this node's master does not know this token; `bootstrap token` there makes one that it accepts")
		}
		_, err := fmt.Fprintln(call.Stdout, cluster.NewToken().Reveal())
		return err
	}
	m, err := loadMaster()
	switch {
	case err != nil:
		return err
	case revoke:
		return cluster.RevokeToken(ctx, m, id)
	case action == "list":
		return cluster.ListTokens(ctx, m, call.Stdout)
	case forMasters && !settings.Given("token-ttl"):
		settings.TokenTTL = mastersTokenTTL
	}
	command, err := cluster.CreateToken(ctx, m, settings.Roles, settings.TokenTTL)
	if err == nil {
		_, err = fmt.Fprintln(call.Stdout, command)
	}
	return err
}

func loadMaster() (*machine.Machine, error) {
	if !host.Exists(kube.SuperAdminConf) {
		return nil, bootstrap.Refuse("this machine is no master; run that on the master")
	}
	if err := setup.RequireRoot(); err != nil {
		return nil, err
	}
	return machine.Load()
}

var serverFlag = Flag{Name: "server", Usage: "the `HOST` by which the master is reached from there (default: its address)"}

// Kubeconfig is `bootstrap kubeconfig`.
var Kubeconfig = Command{
	Name: "kubeconfig", Usage: "print an administrator's kubeconfig, for use on another machine",
	Help:  "bootstrap --api-names k8s.example.invalid\nbootstrap kubeconfig --server k8s.example.invalid >laptop.conf",
	Flags: []Flag{serverFlag},
	Run: func(_ context.Context, call Call) error {
		m, err := loadMaster()
		if err != nil {
			return err
		}
		server, err := config.ParseHost(cmp.Or(call.Text(serverFlag), m.PublicHost()))
		if err != nil {
			return bootstrap.Refuse("server: %w", err)
		}
		if !slices.Contains(m.APIHosts(), server) {
			return notInCertificate(server, m.APINames)
		}
		text, err := pki.NewKubeconfig(machine.ServerURL(server), cluster.Admin)
		_, writeErr := call.Stdout.Write(text)
		return errors.Join(err, writeErr)
	},
}

// notInCertificate repeats the names that are set, since the flag replaces them.
func notInCertificate(server string, apiNames []string) error {
	return bootstrap.Refuse("server: %s is not in the API's certificate; add it with `bootstrap --api-names %s`",
		server, strings.Join(append(slices.Clone(apiNames), server), ","))
}
