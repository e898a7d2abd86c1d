package addons

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/setup"
)

const defaultPruneGrace = "30s"

var (
	dirFlag        = cli.Flag{Name: "dir", Usage: "the `FOLDER` of manifests (default: " + DefaultDir + ")"}
	kubeconfigFlag = cli.Flag{Name: "kubeconfig", Usage: "the cluster's kubeconfig `FILE` (default: $KUBECONFIG, " + kube.AdminConf + ", ~/.kube/config)"}
	onceFlag       = cli.Flag{Name: "once", Form: config.Switch, Usage: "apply once, and exit 0 only if everything applied"}
	graceFlag      = cli.Flag{Name: "prune-grace", Usage: "how long an object must be gone from the folder before it is deleted, a `DURATION` (default: " + defaultPruneGrace + "; none with --once)"}
	turnsFlag      = cli.Flag{Name: "take-turns", Form: config.Switch, Usage: "as kube-addons, act only while no other master's does"}
	serviceFlag    = cli.Flag{Name: "service", Form: config.Switch, Usage: "run as kube-addons: apply the built-in addons too, and log to " + LogFile}
)

// Command is `bootstrap addons`.
var Command = cli.Command{
	Name: "addons", Usage: "apply a folder of manifests, and keep it applied",
	Help:     "bootstrap addons --dir ./manifests --once --timeout 5m\nbootstrap addons --dir ./manifests --dry-run",
	Flags:    []cli.Flag{dirFlag, kubeconfigFlag, onceFlag, cli.DryRun, graceFlag, serviceFlag, turnsFlag},
	Settings: []string{"timeout", "service-range", "dns-domain", "disable-addons", "node-name"},
	Run:      runCommand,
}

func runCommand(ctx context.Context, call cli.Call) error {
	settings, err := call.Settings()
	if err != nil {
		return err
	}
	o := Options{Dir: cmp.Or(call.Text(dirFlag), DefaultDir), Kubeconfig: call.Text(kubeconfigFlag), Output: call.Stderr}
	var problems [5]error
	o.Once, problems[0] = call.Switch(onceFlag)
	o.DryRun, problems[1] = call.Switch(cli.DryRun)
	o.Service, problems[2] = call.Switch(serviceFlag)
	o.TakeTurns, problems[4] = call.Switch(turnsFlag)
	if o.PruneGrace, err = time.ParseDuration(cmp.Or(call.Text(graceFlag), defaultPruneGrace)); err != nil {
		problems[3] = bootstrap.Refuse("prune-grace: %w", err)
	}
	if err := errors.Join(problems[:]...); err != nil {
		return err
	}
	if o.Kubeconfig == "" && os.Getenv("KUBECONFIG") == "" && os.Geteuid() == 0 && host.Exists(kube.AdminConf) {
		o.Kubeconfig = kube.AdminConf
	}
	if o.Service {
		o.BuiltIn, o.Master = builtIn(settings.Settings, o.TakeTurns), settings.NodeName
	}
	if settings.Given("timeout") {
		var cancel context.CancelFunc
		ctx, cancel = setup.WithTimeout(ctx, settings.Timeout)
		defer cancel()
	}
	return Run(ctx, o)
}
