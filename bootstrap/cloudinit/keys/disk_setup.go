package keys

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/disk"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/host"
)

type partitioning struct {
	in            *Input
	device, table string
	// shares is empty for a table that is to be removed.
	shares    []share
	overwrite bool
}

type share struct {
	percent int
	// kind is sfdisk's name for the partition's type.
	kind string
}

func setUpDisks(in *Input) (steps []Step) {
	for _, entry := range in.Config.Get("disk_setup").Fields() {
		p := partitioning{in: in, table: strings.Replace(entry.Get("table_type").Choice("mbr", "gpt"), "mbr", "dos", 1), overwrite: entry.Get("overwrite").Bool(false)}
		p.device, _ = in.device(entry.Key())
		switch layout := entry.Get("layout"); {
		case layout.Kind() == tree.List:
			p.shares = p.readShares(layout)
		case layout.Line() == "remove":
		case layout.Bool(false):
			p.shares = []share{{100, "L"}}
		default:
			continue
		}
		if in.hasDevice(entry, p.device) {
			steps = append(steps, Step{At: entry.At(), Unsafe: p.overwrite, Resource: bootstrap.Func("partitions of "+cmp.Or(p.device, entry.Key()), p.check)})
		}
	}
	return append(steps, makeFileSystems(in)...)
}

// hasDevice is false for a name like ephemeral0 that this instance lacks.
func (in *Input) hasDevice(at tree.Value, device string) bool {
	if device == "" && !in.Elsewhere {
		at.Warn("not used: the datasource has no device of that name")
		return false
	} else if device != "" && device[0] != '/' {
		at.Fail("expected a device like /dev/sdb, or a name from device_aliases")
	}
	return true
}

var (
	partitionKinds = map[string]string{"": "L", "83": "L", "82": "S", "8e": "V", "fd": "R", "ef": "U"}
	partitionCode  = map[string]*regexp.Regexp{"dos": regexp.MustCompile(`^[0-9a-f]{1,2}$`), "gpt": regexp.MustCompile(`^[0-9a-f-]{36}$`)}
)

func (p partitioning) readShares(layout tree.Value) (shares []share) {
	var total int
	for _, item := range layout.List() {
		words := item.Each()
		if len(words) == 0 || len(words) > 2 {
			item.Fail("expected a percentage, or [percentage, type]")
			continue
		}
		var code string
		if len(words) == 2 {
			code = strings.ToLower(words[1].Word())
		}
		kind, known := partitionKinds[strings.TrimSuffix(code, "00")]
		if !known {
			if kind = code; !partitionCode[p.table].MatchString(code) {
				item.Fail("the type is 82, 83, 8e, fd or ef, another code for MBR, or a GUID for GPT")
			}
		}
		shares = append(shares, share{words[0].Int(1, 100), kind})
		total += shares[len(shares)-1].percent
	}
	if len(shares) == 0 || total > 100 || (p.table == "dos" && len(shares) > 4) {
		layout.Fail("expected shares of at most 100 in all, and with MBR at most four")
	}
	return shares
}

func (p partitioning) check(ctx context.Context) (*bootstrap.Change, error) {
	device, err := awaitDevice(ctx, p.device)
	if err != nil {
		return nil, err
	}
	if disk.Number(device, "partition") > 0 {
		return nil, errors.New("this is a partition; name its disk")
	}
	found, err := disk.Probe(ctx, device)
	if err != nil || (found.Table == p.table && len(disk.Partitions(device)) == len(p.shares) && len(p.shares) > 0) {
		return nil, err
	}
	held, err := p.in.contents(found)
	switch {
	case err != nil || (held == "" && len(p.shares) == 0):
		return nil, err
	case held != "" && !p.overwrite:
		return leaveData(held), nil
	case len(p.shares) == 0:
		return program("", "wipefs", "--all", device).Check(ctx)
	}
	return &bootstrap.Change{Summary: fmt.Sprintf("make %d, in a %s table", len(p.shares), p.table), Do: func(ctx context.Context) error { return p.write(ctx, device) }}, nil
}

func leaveData(held string) *bootstrap.Change {
	return leave("left as it is: it holds " + held + "; \"overwrite: true\" would destroy that")
}

// headSize is how much of a device must be blank for it to count as empty.
const headSize = 1 << 20

// contents names what is on a device, and is empty for a blank one.
func (in *Input) contents(found disk.Volume) (string, error) {
	switch {
	case found.Type != "":
		return found.Type, nil
	case found.Table != "":
		return "a " + found.Table + " partition table", nil
	case in.Instance.Cloud == "aws": // a new encrypted volume reads as noise
		return "", nil
	}
	file, err := os.Open(found.Device)
	if err != nil {
		return "", err
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, headSize))
	if len(bytes.Trim(head, "\x00")) > 0 {
		return "data of no known kind", err
	}
	return "", err
}

func (p partitioning) write(ctx context.Context, device string) error {
	script := "label: " + p.table + "\n"
	for i, s := range p.shares {
		size := fmt.Sprintf("%dMiB", max(1, disk.Number(device, "size")*512*int64(s.percent)/100>>20))
		if i == len(p.shares)-1 {
			size = "" // the rest
		}
		script += "," + size + "," + s.kind + "\n"
	}
	// sfdisk refuses a disk that is in use.
	if _, err := host.Pipe(ctx, strings.NewReader(script), "sfdisk", "--quiet", "--wipe=always", "--wipe-partitions=always", device); err != nil {
		return err
	}
	disk.Settle(ctx)
	for _, partition := range disk.Partitions(device) { // or what was overwritten would count as their data
		if err := os.WriteFile(partition, make([]byte, min(headSize, disk.Number(partition, "size")*512)), 0); err != nil {
			return err
		}
	}
	return nil
}
