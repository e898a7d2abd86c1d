package cloudinit

import (
	"context"
	"fmt"
	"io"
	"slices"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/cloudinit/netconf"
	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/source"
	"bootstrap/bootstrap/cloudinit/web"
)

// previewFile validates user-data for some other machine. It neither looks at this one nor uses the network.
func previewFile(ctx context.Context, call cli.Call, path string) error {
	content, err := web.ReadFile(path)
	if err != nil {
		return bootstrap.Refuse("user-data: %w", err)
	}
	// What every platform has, for templates.
	const name = "example-host"
	instance := &source.Instance{Source: "NoCloud", ID: "example-instance", Hostname: name, UserData: content, Meta: map[string]any{"hostname": name}}
	p := planner{input: keys.Input{Instance: instance, Distro: keys.ThisDistro(), Elsewhere: true}}
	p.fetch = func(address string, _ bool, _ []parts.Part) ([]byte, error) {
		fmt.Fprintf(call.Stdout, "include %s: not fetched, and so not checked\n", web.Shown(address))
		return nil, nil
	}
	return preview(ctx, call, p, path, nil)
}

// previewInstance reads this machine's datasource, and lists what is still to be done.
func previewInstance(ctx context.Context, call cli.Call) error {
	if whyDisabled() != "" || originalIsActive() {
		fmt.Fprintln(call.Stdout, "nothing to do: cloud-init is disabled here, or the real one is enabled")
		return nil
	}
	s, err := loadSystem(ctx)
	if err != nil {
		return bootstrap.Refuse("%w", err)
	}
	s.machine.Online = true
	r := s.read(ctx)
	instance := r.instance()
	if instance == nil && r.err == nil {
		fmt.Fprintln(call.Stdout, "nothing to do: no datasource was recognised")
	}
	if instance == nil || r.err != nil {
		return r.err
	}
	fmt.Fprintf(call.Stdout, "instance %s, from %s in %s\n", instance.ID, instance.Source, instance.Origin)
	journals, err := openJournals(instance)
	if err != nil {
		return err
	}
	if !journals[keys.PerInstance].finished(networkModule) {
		wanted, err := s.chooseNetwork(instance.Network)
		if err != nil {
			return bootstrap.Refuse("%w", err)
		}
		if renderer, enabled := netconf.Choose(s.renderers); enabled || wanted.given {
			for _, file := range renderer.Files(wanted.Config) {
				fmt.Fprintln(call.Stdout, "network:", file.ID())
			}
		}
	}
	p := planner{input: keys.Input{Instance: instance, Distro: keys.ThisDistro()}, system: s.config}
	p.fetch = func(address string, once bool, _ []parts.Part) ([]byte, error) {
		if once { // its address may work only once
			fmt.Fprintf(call.Stdout, "include-once %s: not fetched, and so not checked\n", web.Shown(address))
			return nil, nil
		}
		ctx, cancel := web.Within(ctx, includePatience)
		defer cancel()
		return web.Do(ctx, web.Request{URL: address})
	}
	return preview(ctx, call, p, "user-data", journals)
}

func preview(ctx context.Context, call cli.Call, p planner, name string, journals map[keys.Frequency]*journal) error {
	p.warn = func(message string) { fmt.Fprintln(call.Stderr, "warning:", message) }
	data, valid, err := p.prepare(ctx, name)
	if err != nil {
		return bootstrap.Refuse("%w", err)
	}
	var hooks []keys.Step
	for _, part := range slices.Concat(data.User, valid.input.VendorParts) {
		if part.Type == parts.Boothook {
			hooks = append(hooks, valid.input.Boothook(part))
		}
	}
	listSteps(call.Stdout, keys.Module{Name: "boothooks", Frequency: keys.PerBoot}, hooks, nil)
	for _, module := range valid.input.Modules {
		if j := journals[module.Frequency]; !j.finished(module.Name) {
			listSteps(call.Stdout, module, module.Plan(&valid.input), j)
		}
	}
	return nil
}

func listSteps(out io.Writer, module keys.Module, steps []keys.Step, j *journal) {
	steps = slices.DeleteFunc(steps, func(step keys.Step) bool { return j.progress(module.Name, step.ID()) != "" })
	if len(steps) > 0 {
		fmt.Fprintf(out, "%s (%s)\n", module.Name, module.Frequency)
	}
	for _, step := range steps {
		place := ""
		if hasPlace(step) {
			place = step.At.String() + ": "
		}
		fmt.Fprintf(out, "  %s%s\n", place, step.ID())
		for _, line := range step.Shown {
			fmt.Fprintf(out, "      %s\n", line)
		}
	}
}
