package keys

import (
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"bootstrap/bootstrap/cloudinit/tree"
)

// permissions takes a number as it is and text as octal, as cloud-init does.
func permissions(given tree.Value) uint32 {
	const most = 0o7777
	bits := uint64(0o644)
	if given.Kind() == tree.Int {
		bits = uint64(given.Int(0, most)) //nolint:gosec // within bounds
		// 420 and 493 are what programs write for 0644 and 0755. People write 644, and get a mode of no use.
		if text := given.Text(); text[0] != '0' && (bits > 0o777 || !isUsual(bits)) {
			given.Warn("YAML reads %s as decimal, which makes the mode %04o; write '0%[1]s'", text, bits)
		}
	} else if given.Given() {
		var err error
		if bits, err = strconv.ParseUint(strings.TrimPrefix(given.Line(), "0o"), 8, 12); err != nil {
			given.Fail("expected an octal mode like '0644'")
		}
	}
	return uint32(bits)
}

func fileMode(bits uint32) fs.FileMode {
	mode := fs.FileMode(bits & 0o777)
	for bit, flag := range map[uint32]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky} {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return mode
}

// isUsual reports whether each class has no right that the one before it lacks, and can read if it can do anything.
func isUsual(bits uint64) bool {
	owner, group, others := bits>>6&7, bits>>3&7, bits&7
	return group&^owner == 0 && others&^group == 0 && !slices.ContainsFunc([]uint64{owner, group, others}, func(rights uint64) bool { return rights > 0 && rights < 4 })
}
