package keys

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

// ErrRebooting ends a run. What is left is done at the next boot.
var ErrRebooting = errors.New("the machine is rebooting")

func packages(in *Input) (steps []Step) {
	list, update, upgrade := in.Config.Get("packages"), in.Config.Get("package_update", "apt_update"), in.Config.Get("package_upgrade", "apt_upgrade")
	reboot := in.Config.Get("package_reboot_if_required", "apt_reboot_if_required")
	var names, snaps []string
	for _, item := range list.Each() {
		if item.Kind() != tree.Map {
			names = append(names, in.packageName(item))
			continue
		}
		if aptOnly := tree.All(item.Get("apt"), in.packageName); in.Distro.isDebian() {
			names = append(names, aptOnly...)
		}
		snaps = append(snaps, tree.All(item.Get("snap"), func(v tree.Value) string { return strings.Join(tree.All(v, tree.Value.Line), " ") })...)
	}
	upgrades := upgrade.Bool(false)
	if update.Bool(false) || upgrades || len(names) > 0 {
		steps = append(steps, Step{At: update.At(), Resource: packageCommand("package lists", "update", host.UpdateLists)})
	}
	if upgrades {
		steps = append(steps, Step{At: upgrade.At(), Resource: packageCommand("all packages", "upgrade", host.UpgradeAll)})
	}
	if len(names) > 0 {
		steps = append(steps, Step{At: list.At(), Resource: bootstrap.Step("packages "+strings.Join(names, " "), "install", func(ctx context.Context) error { return install(ctx, names) })})
	}
	for _, snap := range snaps {
		steps = append(steps, Step{At: list.At(), Resource: program("snap "+snap, append([]string{"snap", "install"}, strings.Fields(snap)...)...)})
	}
	if reboot.Bool(false) && (upgrades || len(names) > 0) {
		steps = append(steps, Step{At: reboot.At(), Resource: bootstrap.Func("reboot, if a package asks for it", rebootIfRequired)})
	}
	return steps
}

// packageName takes a name, or a name and a version.
func (in *Input) packageName(item tree.Value) string {
	words := tree.All(item, func(v tree.Value) string {
		if strings.HasPrefix(v.Line(), "@") { // a group, whose name may have blanks
			return v.Line()
		}
		return v.Word()
	})
	if len(words) == 0 || len(words) > 2 || words[0] == "" {
		item.Fail("expected a name, or [name, version]")
	}
	if in.Distro.isDebian() {
		return strings.Join(words, "=")
	}
	return strings.Join(words, "-")
}

func packageCommand(id, summary string, verb host.PackageVerb) bootstrap.Resource {
	return bootstrap.Step(id, summary, func(ctx context.Context) error { return host.Packager(ctx, verb) })
}

// install does not let one unknown name keep the others out.
func install(ctx context.Context, names []string) error {
	err := host.Packager(ctx, host.Install, names...)
	if err == nil || len(names) == 1 || errors.Is(err, host.ErrStillLocked) {
		return err
	}
	var problems []error
	for _, name := range names {
		if err := host.Packager(ctx, host.Install, name); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", name, err))
		}
	}
	return errors.Join(problems...)
}

func rebootIfRequired(context.Context) (*bootstrap.Change, error) {
	if !slices.ContainsFunc([]string{"/run/reboot-required", "/run/reboot-needed"}, host.Exists) {
		return nil, nil
	}
	return &bootstrap.Change{Summary: "reboot", Do: func(ctx context.Context) error {
		if _, err := host.Command(context.WithoutCancel(ctx), "shutdown", "-r", "now"); err != nil {
			return err
		}
		return ErrRebooting
	}}, nil
}
