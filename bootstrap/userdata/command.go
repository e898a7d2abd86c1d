// Package userdata prints the user-data with which a new machine installs and runs bootstrap.
package userdata

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cli"
	"bootstrap/bootstrap/config"
	"bootstrap/bootstrap/host"
	"bootstrap/scripts"
)

// maxSize is EC2's limit, the tightest among the large clouds.
const maxSize = 16 << 10

// The variables of the first two are those that install.sh reads.
var (
	urlFlag    = cli.Flag{Name: "url", Usage: "the `URL`, or the folder on the machine, that has the files of make dist"}
	digestFlag = cli.Flag{Name: "sha256", Form: config.List, Usage: "the binary's `DIGEST`, one for each architecture (default: this program's own)"}
	formatFlag = cli.Flag{Name: "format", Usage: "the `FORMAT`: script or cloud-config (default: script)"}
	configFlag = cli.Flag{Name: "config"}
)

// Command is `bootstrap user-data`.
var Command = cli.Command{
	Name: "user-data", Usage: "print user-data with which a new machine sets itself up",
	Help: `The settings given here become the machine's, and so does the file of --config.
The output holds the token: keep it from other users.

export BOOTSTRAP_URL=https://files.example.com/bootstrap BOOTSTRAP_TOKEN=$(bootstrap token)
bootstrap user-data --role master
bootstrap user-data --master 192.0.2.10 --format cloud-config`,
	Flags:    []cli.Flag{urlFlag, digestFlag, formatFlag},
	Settings: everySetting(),
	Run: func(_ context.Context, call cli.Call) error {
		text, err := userData(call)
		if err != nil {
			return bootstrap.Refuse("%w", err)
		}
		_, err = io.WriteString(call.Stdout, text)
		return err
	},
}

func everySetting() (names []string) {
	for _, setting := range config.Table {
		names = append(names, setting.Name)
	}
	return names
}

func userData(call cli.Call) (string, error) {
	base, urlErr := baseURL(call.Text(urlFlag))
	digests, digestErr := pins(call)
	p, settingsErr := settings(call)
	if err := errors.Join(urlErr, digestErr, settingsErr); err != nil {
		return "", err
	}
	p.variables = append(p.variables, variable{config.EnvName(urlFlag.Name), base}, variable{config.EnvName(digestFlag.Name), digests})
	for _, v := range append(p.variables, variable{"the config file", p.configFile}) {
		if !survives(v.value) {
			return "", fmt.Errorf("%s has a control character or is not UTF-8, which user-data cannot carry", v.name)
		}
	}
	text, err := render(p.script(), call.Text(formatFlag))
	if len(text) > maxSize {
		return "", fmt.Errorf("the user-data would have %d bytes, and clouds may take only %d; shorten the config file", len(text), maxSize)
	}
	return text, err
}

func render(script, format string) (string, error) {
	switch strings.ToLower(strings.TrimSpace(format)) {
	case "", "script":
		return script, nil
	case "cloud-config":
		return asCloudConfig(script)
	}
	return "", fmt.Errorf("format: %q is neither script nor cloud-config", format)
}

// settings validates as the machine will, so that a mistake shows now and not in a boot log.
func settings(call cli.Call) (payload, error) {
	p := payload{installer: scripts.Install}
	load, file := config.LoadWithoutFile, call.Text(configFlag)
	if file != "" {
		load = config.Load
	}
	sources := call.Sources()
	sources.LookupEnv = lookupUnlessLocalProxy
	loaded, err := load(sources)
	if err != nil {
		return p, err
	}
	if err := loaded.Complete(config.Situation{Hostname: "not-known-yet", SetsUp: true}); err != nil {
		return p, err
	}
	for _, setting := range config.Table {
		value := loaded.Remember[setting.Name]
		switch typed := call.Text(cli.Flag{Name: setting.Name}); {
		case setting.Name == configFlag.Name && file != "":
			if p.configFile, err = configText(value); err != nil {
				return p, err
			}
			continue
		case setting.Name == "timeout" && typed != "": // the one setting that is not remembered
			value = loaded.Timeout.String()
		case setting.Form == config.Place && path.IsAbs(value) && !path.IsAbs(strings.TrimLeft(typed, ` "'`)):
			return p, loaded.Problem(setting.Name, "a relative path means nothing on the new machine; give a URL or an absolute path")
		}
		if value != "" {
			p.variables = append(p.variables, variable{setting.Env(), value})
		}
	}
	return p, nil
}

// lookupUnlessLocalProxy hides HTTPS_PROXY and its like. They are about this computer's network, and may
// hold the user's password.
func lookupUnlessLocalProxy(name string) (string, bool) {
	if !strings.HasPrefix(name, config.EnvName("")) && strings.HasSuffix(strings.ToLower(name), "_proxy") {
		return "", false
	}
	return os.LookupEnv(name)
}

// configText refuses a pipe, which validation has emptied by now.
func configText(file string) (string, error) {
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("config: %s is not a regular file; save it to one first", file)
	}
	text, err := host.ReadText(file, 1<<20)
	return strings.ReplaceAll(string(text), "\r\n", "\n"), err
}

func baseURL(text string) (string, error) {
	text = strings.TrimSpace(text)
	if path.IsAbs(text) {
		return text, nil
	}
	address, err := url.Parse(text)
	if err != nil || address.Host == "" || (address.Scheme != "https" && address.Scheme != "http") || strings.ContainsAny(text, "?#") {
		return "", errors.New("url: give --url or $BOOTSTRAP_URL, the http(s) address, with no query, at which you serve the files of `make dist`")
	}
	return address.String(), nil
}

var digestForm = regexp.MustCompile(`^(sha256:)?[0-9a-f]{64}$`)

func pins(call cli.Call) (string, error) {
	digests := config.SplitList(strings.ToLower(call.Text(digestFlag)))
	for _, digest := range digests {
		if !digestForm.MatchString(digest) {
			return "", fmt.Errorf("sha256: %q is not 64 hex digits", digest)
		}
	}
	switch {
	case len(digests) > 0:
		return strings.Join(digests, ","), nil
	case call.Has(digestFlag):
		return "", errors.New("sha256: empty; is the script's variable set?")
	}
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return "", fmt.Errorf("sha256: %w; give --sha256", err)
	}
	return fmt.Sprintf("%x", sha256.Sum256(program)), nil
}
