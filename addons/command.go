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
	serviceFlag    = cli.Flag{Name: "service", Form: config.Switch, Usage: "run as kube-addons: apply the built-in addons too, and log to " + logFile}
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
	o := options{Dir: cmp.Or(call.Text(dirFlag), DefaultDir), Kubeconfig: call.Text(kubeconfigFlag), Output: call.Stderr}
	var problems error
	isOn := func(flag cli.Flag) bool {
		on, err := call.Switch(flag)
		problems = errors.Join(problems, err)
		return on
	}
	o.Once, o.DryRun, o.Service, o.TakeTurns = isOn(onceFlag), isOn(cli.DryRun), isOn(serviceFlag), isOn(turnsFlag)
	grace := cmp.Or(call.Text(graceFlag), defaultPruneGrace)
	if o.PruneGrace, err = time.ParseDuration(grace); err != nil || o.PruneGrace < 0 {
		problems = errors.Join(problems, bootstrap.Refuse("prune-grace: %q is not a length of time such as 30s or 5m", grace))
	}
	if problems != nil {
		return problems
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
	return manage(ctx, o)
}
