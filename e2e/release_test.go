//go:build release

package e2e

import (
	"debug/elf"
	"path/filepath"
	"slices"
	"testing"
)

// TestReleaseIsReproducible builds the commit twice. The second build has another folder, umask, time zone
// and host name, and an empty build cache.
func TestReleaseIsReproducible(t *testing.T) {
	dir := t.TempDir()
	workstation(`need rpm; git clone -q . "$1/one"; make -C "$1/one" dist
		umask 077; git clone -q . "$1/another"
		TZ=Asia/Tokyo GOCACHE=$1/cache unshare --uts sh -ec 'hostname elsewhere; make -C "$0" dist' "$1/another"
		diff -r "$1"/{one,another}/dist; cd "$1/one/dist"; sha256sum -c SHA256SUMS`, dir).ok(t)

	dist := filepath.Join(dir, "one/dist")
	for _, arch := range []struct {
		name, rpmName string
		machine       elf.Machine
	}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}} {
		binary := filepath.Join(dist, "bootstrap-linux-"+arch.name)
		program, err := elf.Open(binary)
		if err != nil {
			t.Fatal(err)
		}
		defer program.Close()
		dynamic := slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC })
		if program.Machine != arch.machine || dynamic {
			t.Errorf("%s is for %s, and dynamic: %t", binary, program.Machine, dynamic)
		}
		workstation(`cd "$1"; dpkg-deb --fsys-tarfile ./*_"$2".deb | tar -xO ./usr/bin/bootstrap | cmp - "$4"
			rpm --root "$5" -i --ignorearch ./*."$3".rpm; cmp "$5/usr/bin/bootstrap" "$4"`, dist, arch.name, arch.rpmName, binary, t.TempDir()).ok(t)
	}
}
