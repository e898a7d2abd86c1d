package host

import (
	"bytes"
	"fmt"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// ShedMemory is for a service that has come to rest. It returns freed memory, which a process that makes
// no garbage never would. It also unmaps the program's pages, most of which served only its start: the
// kernel can then reclaim them first, and maps again those that are used.
func ShedMemory() {
	debug.FreeOSMemory()
	self, _ := os.Readlink("/proc/self/exe")
	mappings, _ := os.ReadFile("/proc/self/maps") // without them, nothing is unmapped
	for line := range bytes.Lines(mappings) {
		var from, to uintptr
		var access string
		_, err := fmt.Sscanf(string(line), "%x-%x %s", &from, &to, &access)
		if err == nil && access[1] != 'w' && bytes.HasSuffix(line, []byte(" "+self+"\n")) {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, unix.MADV_DONTNEED)
		}
	}
}
