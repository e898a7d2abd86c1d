package keys

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"bootstrap/bootstrap"
)

// Uptime is the seconds since the machine started.
func Uptime() float64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel has this clock
	return float64(now.Nano()/1e6) / 1e3
}

func finalMessage(in *Input) []Step {
	key := in.Config.Get("final_message")
	message := strings.TrimSpace(key.Text())
	if message == "" {
		return nil
	}
	return []Step{{At: key.At(), Resource: bootstrap.Step("final message", "print", func(context.Context) error {
		var pairs []string
		for name, value := range map[string]string{"version": bootstrap.Version, "timestamp": time.Now().Format(time.RFC1123Z),
			"datasource": "DataSource" + in.Instance.Source, "uptime": fmt.Sprintf("%.2f", Uptime())} {
			for _, name := range []string{name, strings.ToUpper(name)} {
				pairs = append(pairs, "$"+name, value, "${"+name+"}", value)
			}
		}
		text := strings.NewReplacer(pairs...).Replace(message)
		fmt.Fprintln(in.Say, text)
		_, err := fmt.Fprintln(in.Output, text)
		return err
	})}}
}
