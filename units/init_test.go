package units

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestFlagsStayWordsInAShell(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		flags := rapid.SliceOfN(rapid.StringMatching(`[ -~äλ]{1,12}`), 1, 5).Draw(t, "flags")
		file, err := envFile(flags, []string{"FIRST=" + flags[0]})
		if err != nil {
			t.Fatal(err)
		}
		out, err := exec.Command("sh", "-c", file+`eval "set -- $DAEMON_ARGS"; printf '%s\n' "$@" "$FIRST"`).Output()
		if got := strings.Split(strings.TrimSuffix(string(out), "\n"), "\n"); err != nil || !slices.Equal(got, append(flags, flags[0])) {
			t.Fatalf("%q, %v, from:\n%s", got, err, file)
		}
	})
}

func TestAFlagCannotStartANewLine(t *testing.T) {
	for _, flag := range []string{"a\nb", "a\r", "\x00", "\xff", ""} {
		if _, err := envFile([]string{flag}, nil); err == nil {
			t.Errorf("%q was taken", flag)
		}
	}
}

func TestResolversThatSuitPods(t *testing.T) {
	for content, want := range map[string]bool{
		"# x\nnameserver 10.0.0.2\r\n":                true,
		"nameserver 127.0.0.53\n":                     false,
		"nameserver 10.0.0.2\nnameserver ::1\n":       false,
		"search example.invalid\n#nameserver 1.2.3.4": false,
	} {
		if suitsPods(content) != want {
			t.Errorf("%q: want %v", content, want)
		}
	}
}
