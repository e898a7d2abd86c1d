package keys

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/cloudinit/tree"
)

type passwordChange struct {
	name, secret string
	// kind is hash, text or random.
	kind string
	at   tree.Origin
}

func passwords(in *Input) (steps []Step) {
	options, lone := in.Config.Get("chpasswd"), in.Config.Get("password")
	changes := append(tree.All(options.Get("users"), readPasswordChange), readPasswordList(options.Get("list"))...)
	if secret := password(lone); secret != "" && len(changes) == 0 {
		if name := in.defaultUser(); name != "" {
			changes = append(changes, guessKind(name, secret, lone.At()))
		} else {
			lone.Warn("not used: there is no default user")
		}
	}
	expires := options.Get("expire").Bool(true)
	for _, change := range changes {
		steps = append(steps, Step{At: change.at, Resource: change.resource(expires)})
	}
	return append(steps, passwordLogin(in)...)
}

func readPasswordChange(entry tree.Value) passwordChange {
	name := entry.Get("name").Need()
	change := passwordChange{name: accountName(name, name.Word()), kind: entry.Get("type").Choice("hash", "text", "random"), at: entry.At()}
	switch secret := entry.Get("password"); change.kind {
	case "hash":
		change.secret = passwordHash(secret.Need())
	case "text":
		change.secret = password(secret.Need())
	}
	return change
}

func readPasswordList(list tree.Value) (changes []passwordChange) {
	for _, item := range list.Each() {
		for line := range strings.Lines(item.Text()) {
			name, secret, ok := strings.Cut(strings.TrimRight(line, "\r\n"), ":")
			if ok && secret != "" {
				changes = append(changes, guessKind(accountName(item, name), secret, item.At()))
			} else if strings.TrimSpace(line) != "" {
				item.Fail("expected lines like USER:PASSWORD")
			}
		}
	}
	return changes
}

var hashForm = regexp.MustCompile(`^\$(1|2[aby]|5|6|y)(\$[^:]+){2}$`)

func guessKind(name, secret string, at tree.Origin) passwordChange {
	change := passwordChange{name, secret, "text", at}
	if secret == "R" || secret == "RANDOM" {
		change.kind = "random"
	} else if hashForm.MatchString(secret) {
		change.kind = "hash"
	}
	return change
}

// password keeps blanks. A line break inside would set another user's.
func password(given tree.Value) string {
	given.Line()
	return strings.Trim(given.Text(), "\r\n")
}

func passwordHash(given tree.Value) string {
	if strings.Contains(given.Line(), ":") {
		given.Fail("a hash has no colon; is this a plain password?")
	}
	return given.Line()
}

func (c passwordChange) resource(expires bool) bootstrap.Resource {
	secret := c.secret
	if c.kind == "random" {
		secret = rand.Text()
	}
	steps := []bootstrap.Resource{setPassword(c.name, secret, c.kind == "hash")}
	if expires {
		steps = append(steps, bootstrap.Step("password of "+c.name, "expire", func(ctx context.Context) error {
			return accountTool(ctx, "", "passwd", "--expire", c.name)
		}))
	}
	if c.kind == "random" { // shown there alone, and so in no log
		steps = append(steps, bootstrap.Step("password of "+c.name, "show on the console", func(context.Context) error {
			console, err := os.OpenFile("/dev/console", os.O_WRONLY, 0)
			if err != nil {
				return err
			}
			defer console.Close()
			_, err = fmt.Fprintf(console, "The random password of %s is %s\n", c.name, secret)
			return err
		}))
	}
	return named("password of "+c.name, steps...)
}

// setPassword goes by standard input, since every user can see a command line.
func setPassword(name, secret string, isHash bool) bootstrap.Resource {
	return bootstrap.Step("password of "+name, "set", func(ctx context.Context) error {
		var args []string
		if isHash {
			args = []string{"--encrypted"}
		}
		return accountTool(ctx, name+":"+secret+"\n", "chpasswd", args...)
	})
}

// storedHash is "!" for an account that has no line.
func storedHash(name string) (string, error) {
	shadow, err := os.ReadFile("/etc/shadow")
	for line := range strings.Lines(string(shadow)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[0] == name {
			return fields[1], nil
		}
	}
	return "!", err
}
