package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/disk"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

type fileSystem struct {
	in                  *Input
	device, kind, label string
	// choice is any, auto or none, unless partition has a number.
	choice    string
	partition int
	overwrite bool
	// replaces is a type of file system that may be overwritten.
	replaces         string
	command, options []string
}

func makeFileSystems(in *Input) (steps []Step) {
	for _, entry := range in.Config.Get("fs_setup").List() {
		device := entry.Get("device").Need()
		f := fileSystem{
			in: in, kind: entry.Get("filesystem").Word(), label: entry.Get("label").Line(), overwrite: entry.Get("overwrite").Bool(false),
			replaces: entry.Get("replace_fs").Word(), command: commandLine(entry.Get("cmd")),
			options: tree.All(entry.Get("extra_opts"), tree.Value.Line),
		}
		f.device, f.partition = in.device(device.Word())
		if partition := entry.Get("partition"); partition.Line() != "" && partition.Line()[0] <= '9' {
			f.partition = partition.Int(0, 128)
			f.choice = "none"
		} else {
			f.choice = partition.Choice("any", "auto", "none")
		}
		if len(f.command) == 0 {
			entry.Get("filesystem").Need()
		}
		id := "file system on " + cmp.Or(f.device, device.Word())
		if f.partition > 0 {
			id += fmt.Sprint(", partition ", f.partition)
		}
		if in.hasDevice(device, f.device) {
			steps = append(steps, Step{At: entry.At(), Unsafe: f.overwrite || f.replaces != "", Resource: bootstrap.Func(id, f.check)})
		}
	}
	return steps
}

// candidates is the devices that it may go on. Only one that is named exactly may be overwritten.
func (f fileSystem) candidates(ctx context.Context) (devices []string, exact bool, err error) {
	device, err := awaitDevice(ctx, f.device)
	switch partitions := disk.Partitions(device); {
	case err != nil:
		return nil, false, err
	case f.partition > 0:
		if device = disk.Partition(device, f.partition); device == "" {
			return nil, false, errors.New("there is no such partition; make it with disk_setup")
		}
	case f.choice != "none" && len(partitions) > 0:
		return partitions, false, nil
	}
	return []string{device}, f.partition > 0 || f.choice == "none", nil
}

func (f fileSystem) check(ctx context.Context) (*bootstrap.Change, error) {
	devices, exact, err := f.candidates(ctx)
	if err != nil {
		return nil, err
	}
	var target, held string
	for _, device := range slices.Backward(devices) {
		found, err := disk.Probe(ctx, device)
		if err != nil {
			return nil, err
		}
		if held, err = f.in.contents(found); err != nil {
			return nil, err
		}
		isIt := found.Type == f.kind && found.Type != "" && (found.Label == f.label || (!exact && f.choice == "any"))
		switch {
		case exact && f.overwrite, held == "", found.Type == f.replaces && f.replaces != "" && !isIt:
			target = device
		case isIt:
			return nil, nil
		}
	}
	if target == "" && f.overwrite {
		return leave("left as it is: it holds " + held + "; to overwrite it, give partition a number, or none"), nil
	} else if target == "" {
		return leaveData(held), nil
	}
	return &bootstrap.Change{Summary: "make " + f.kind + " on " + target, Do: func(ctx context.Context) error {
		command := f.mkfs(target)
		_, err := host.Command(ctx, command[0], command[1:]...)
		disk.Settle(ctx)
		return err
	}}, nil
}

func (f fileSystem) mkfs(device string) (command []string) {
	if len(f.command) > 0 {
		fill := strings.NewReplacer("%(label)s", f.label, "%(filesystem)s", f.kind, "%(device)s", device, "%%", "%")
		for _, word := range f.command {
			command = append(command, fill.Replace(word))
		}
		return command
	}
	command, labelFlag := []string{"mkfs." + f.kind}, "-L"
	switch {
	case f.kind == "swap":
		command = []string{"mkswap", "-f"}
	case strings.HasPrefix(f.kind, "ext"):
		command = append(command, "-F")
	case f.kind == "xfs" || f.kind == "btrfs":
		command = append(command, "-f")
	case f.kind == "vfat" || f.kind == "fat":
		command, labelFlag = append(command, "-I"), "-n"
	}
	if f.label != "" {
		command = append(command, labelFlag, f.label)
	}
	return slices.Concat(command, f.options, []string{device})
}
