package units

import (
	"context"
	"errors"
	"fmt"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/host"
	"bootstrap/bootstrap/kube"
	"bootstrap/bootstrap/machine"
)

// nginx passes port 443 through to the API server. It leaves TLS alone, or client certificates would be lost.
func nginx(*machine.Machine) Component {
	const path = kube.Dir + "/nginx.conf"
	config := fmt.Sprintf(host.Header+`include /etc/nginx/modules-enabled/*stream.conf;
include /usr/share/nginx/modules/*stream.conf;
daemon off;
pid /run/bootstrap-nginx.master.pid;
error_log stderr;
worker_rlimit_nofile 16384;
events { worker_connections 8192; }
stream {
  server {
    listen 443;
    proxy_pass 127.0.0.1:%d;
    proxy_timeout 1h; # a watch can be silent for long
  }
}
`, kube.Port)
	return Component{
		Name: "bootstrap-nginx", Description: "nginx, on port 443 for the API server", // the distribution has a unit called nginx
		NeedsMaster: true,
		Packages: []host.Package{{Name: "libnginx-mod-stream", RPM: "nginx-mod-stream", Program: "nginx",
			Also: "/usr/lib*/nginx/modules/ngx_stream_module.so",
			// The package starts a web server on port 80, which no one asked for.
			Fresh: func(ctx context.Context) error {
				return errors.Join(system().stop(ctx, "nginx"), system().setEnabled(ctx, "nginx", false))
			}}},
		Flags:   []string{"-c", path},
		Reads:   []string{path},
		Files:   []bootstrap.Resource{host.File{Path: path, Content: []byte(config), Mode: 0o644}},
		After:   []string{"apiserver"},
		Ports:   []int{443},
		Healthy: answers("https://127.0.0.1/livez"),
	}
}
