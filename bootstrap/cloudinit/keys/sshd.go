package keys

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"bootstrap/bootstrap"
)

const sshdConfig = "/etc/ssh/sshd_config"

// passwordLogin is the key ssh_pwauth.
func passwordLogin(in *Input) []Step {
	key := in.Config.Get("ssh_pwauth")
	if !key.Given() || strings.EqualFold(key.Line(), "unchanged") {
		return nil
	}
	value := "no"
	if key.Bool(false) {
		value = "yes"
	}
	return []Step{{At: key.At(), Resource: in.sshdOption("PasswordAuthentication", value, true)}}
}

var includesSSHDir = regexp.MustCompile(`(?mi)^\s*Include\s+(/etc/ssh/)?sshd_config\.d/\*\.conf`)

// sshdOption sets one, or with alone false adds one that may repeat.
func (in *Input) sshdOption(name, value string, alone bool) bootstrap.Resource {
	id := "sshd's " + name + " " + value
	return bootstrap.Func(id, func(ctx context.Context) (*bootstrap.Change, error) {
		path := sshdConfig
		// With no sshd yet, a file in its place would keep the package from bringing its own.
		if main, err := os.ReadFile(sshdConfig); err != nil || includesSSHDir.Match(main) {
			path = sshdConfig + ".d/50-cloud-init.conf"
		}
		change, err := edit(path, 0o600, func(old string) string { return withOption(old, name, value, alone) }).Check(ctx)
		if change == nil {
			return nil, err
		}
		service := "sshd"
		if in.Distro.isDebian() {
			service = "ssh"
		}
		return &bootstrap.Change{Summary: "set", Do: func(ctx context.Context) error {
			if err := change.Do(ctx); err != nil {
				return err
			}
			return restartIfRunning(ctx, service)
		}}, nil
	})
}

func optionWords(line string) []string {
	return append(strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n=\"", r) }), "")
}

// withOption leaves Match blocks alone, and adds a line before them, where it counts for everyone.
func withOption(config, name, value string, alone bool) string {
	var general, matches string
	line, found := name+" "+value+"\n", false
	for old := range strings.Lines(endLine(config)) {
		switch keyword := optionWords(old)[0]; {
		case matches != "" || strings.EqualFold(keyword, "Match"):
			matches += old
		case old == line || (alone && strings.EqualFold(keyword, name)):
			general, found = general+line, true
		default:
			general += old
		}
	}
	if !found {
		general += line
	}
	return general + matches
}

// mostIncludes ends a file that includes itself.
const mostIncludes = 4

// keysFilePatterns is sshd's AuthorizedKeysFile, whose first mention counts.
func keysFilePatterns(path string, depth int) []string {
	text, _ := os.ReadFile(path) // with no sshd, the default holds
	for line := range strings.Lines(string(text)) {
		words := optionWords(line)
		switch arguments := words[1:max(1, len(words)-1)]; strings.ToLower(words[0]) {
		case "match":
			return nil
		case "authorizedkeysfile":
			return arguments
		case "include":
			if depth == mostIncludes {
				continue
			}
			for _, pattern := range arguments {
				if !filepath.IsAbs(pattern) {
					pattern = filepath.Join(filepath.Dir(sshdConfig), pattern)
				}
				included, _ := filepath.Glob(pattern)
				for _, file := range included {
					if patterns := keysFilePatterns(file, depth+1); patterns != nil {
						return patterns
					}
				}
			}
		}
	}
	return nil
}
