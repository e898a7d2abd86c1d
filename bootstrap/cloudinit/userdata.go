package cloudinit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bootstrap/bootstrap/cloudinit/keys"
	"bootstrap/bootstrap/cloudinit/parts"
	"bootstrap/bootstrap/cloudinit/source"
	"bootstrap/bootstrap/cloudinit/tree"
)

const unsupported = "not supported, and so not applied"

// userData is the parts of an instance, with includes fetched and templates rendered.
type userData struct {
	User []parts.Part `json:"user"`
	// Vendor is strongest first.
	Vendor [][]parts.Part `json:"vendor"`
}

// A planner turns an instance into modules that can be run.
type planner struct {
	// input lacks the configuration and the parts.
	input  keys.Input
	system *tree.Node
	fetch  func(address string, once bool, before []parts.Part) ([]byte, error)
	warn   func(message string)
}

// A plan is user-data that has no mistakes.
type plan struct {
	input  keys.Input
	pinned bool
}

// prepare splits and validates. The vendor's mistakes are not the user's to mend, so they cost only the vendor-data.
func (p planner) prepare(ctx context.Context, name string) (data userData, _ *plan, err error) {
	instance := p.input.Instance
	splitter := parts.Splitter{Fetch: p.fetch, Warn: p.warn,
		Render: parts.Confined(ctx, gatherFacts(instance, p.input.Distro).variables(), commandName, renderArgument)}
	if data.User, err = splitter.Split(name, instance.UserData); err != nil {
		return data, nil, err
	}
	alone, warnings, err := p.validate(data)
	if err != nil {
		return data, nil, err
	}
	hasVendorData := slices.ContainsFunc(instance.VendorData, func(text []byte) bool { return len(text) > 0 })
	if hasVendorData && alone.input.Config.Get("vendor_data").Get("enabled").Bool(true) {
		whole, both, bothWarnings, err := p.withVendor(splitter, data, instance)
		if err == nil {
			data, alone, warnings = whole, both, bothWarnings
		} else {
			warnings = append(warnings, "the vendor-data is not applied: "+err.Error())
		}
	}
	for _, warning := range warnings {
		p.warn(warning)
	}
	return data, alone, nil
}

func (p planner) withVendor(splitter parts.Splitter, data userData, instance *source.Instance) (userData, *plan, []string, error) {
	for i, text := range instance.VendorData {
		name := "vendor-data"
		if i > 0 {
			name += fmt.Sprint("-", i+1)
		}
		layer, err := splitter.Split(name, text)
		if err != nil {
			return data, nil, nil, err
		}
		for n := range layer { // or two layers' part-001 would be one file
			if i > 0 || layer[n].Type != parts.Script {
				layer[n].File = name + "-" + layer[n].File
			}
		}
		data.Vendor = append(data.Vendor, layer)
	}
	both, warnings, err := p.validate(data)
	return data, both, warnings, err
}

// validate has every module read its keys, and changes nothing.
func (p planner) validate(data userData) (_ *plan, warnings []string, err error) {
	config, err := p.merge(data)
	if err != nil {
		return nil, nil, err
	}
	reader := new(tree.Reader)
	whole := &plan{input: p.input}
	top := reader.Read(config)
	whole.input.Config, whole.input.UserParts, whole.input.VendorParts = top, data.User, slices.Concat(data.Vendor...)
	whole.input.Modules, whole.pinned = keys.Modules(top), top.Get(pinKey).Bool(false)
	top.Get("vendor_data").Get("enabled").Bool(true)
	for _, module := range whole.input.Modules {
		module.Plan(&whole.input)
	}
	unread := reader.Unread()
	// A second look tells a key that we lack from one whose module the lists leave out.
	var second tree.Reader
	everything := whole.input
	everything.Config = second.Read(config)
	for _, module := range keys.Modules(second.Read(nil)) {
		if !slices.ContainsFunc(whole.input.Modules, func(m keys.Module) bool { return m.Name == module.Name }) {
			module.Plan(&everything)
		}
	}
	for _, key := range unread {
		fromImage := strings.HasPrefix(key.At().File, systemDir) || key.At().File == defaultsName
		switch leftOut := second.Asked(config, key.Key()) && key.Path() == key.Key(); {
		case fromImage && (leftOut || strings.HasPrefix(key.Path(), "system_info")): // the rest of that describes cloud-init itself
		case leftOut:
			key.Warn("not applied: its module is in none of the lists of modules")
		default:
			key.Warn(unsupported)
		}
	}
	return whole, reader.Warnings, reader.Err()
}

// merge lays user-data over vendor-data, the datasource's own, the image's and the defaults.
func (p planner) merge(data userData) (config *tree.Node, err error) {
	var problems []error
	add := func(layer *tree.Node, err error) {
		config, problems = tree.Filling.Merge(config, layer), append(problems, err)
	}
	add(parts.Merge(data.User))
	for _, layer := range data.Vendor {
		add(parts.Merge(layer))
	}
	add(tree.ParseMap("the datasource", p.input.Instance.Config))
	add(p.system, nil)
	add(tree.ParseMap(defaultsName, p.input.Distro.Defaults()))
	return config, errors.Join(problems...)
}

const defaultsName = "the defaults"
