package keys

import (
	"regexp"
	"strconv"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
)

// kubernetes is the key bootstrap. It becomes the config file, so a later bare `bootstrap` changes nothing.
func kubernetes(in *Input) []Step {
	key := in.Config.Get(ownModule)
	if key.Node() == nil {
		return nil
	} else if key.Kind() != tree.Map {
		key.Fail("expected settings like {master: HOST, token: TOKEN}, or {} for a one-machine cluster")
		return nil
	}
	text, origins, err := key.Node().Encode()
	var loaded *config.Loaded
	if err == nil {
		loaded, err = config.LoadText(config.DefaultFile, text)
	}
	if err == nil {
		err = loaded.Complete(config.Situation{Hostname: "not-known-yet", SetsUp: !loaded.OnlySalt()})
	}
	if err != nil {
		for line := range strings.Lines(inUsersLines(err.Error(), origins)) {
			if line = strings.TrimSpace(line); line != "yaml: unmarshal errors:" {
				key.Fail("%s", line)
			}
		}
		return nil
	}
	file := host.File{Path: config.DefaultFile, Content: append([]byte("# Written by bootstrap cloud-init, from the key bootstrap.\n"), text...), Mode: 0o600}
	return []Step{{At: key.At(), Shown: []string{"roles: " + loaded.Roles.String()}, Resource: named("Kubernetes", file, bootstrap.Step("Kubernetes", "set up", in.SetUp))}}
}

var placeInFile = regexp.MustCompile(`(?:` + regexp.QuoteMeta(config.DefaultFile) + `:|\bline )(\d+)`)

// inUsersLines turns places in the config file into the places in the user-data that they came from.
func inUsersLines(message string, origins map[int]tree.Origin) string {
	message = placeInFile.ReplaceAllStringFunc(message, func(place string) string {
		line, _ := strconv.Atoi(placeInFile.FindStringSubmatch(place)[1]) // digits, by the pattern
		return origins[line].String()
	})
	return strings.ReplaceAll(message, config.DefaultFile+": ", "")
}
