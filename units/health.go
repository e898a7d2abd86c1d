package units

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/kube"
)

// answers is a health probe for a URL on this machine.
func answers(url string) func(context.Context) error { return answersWith(url, nil) }

// answersWith also needs the answer to match sign, if there is one.
func answersWith(url string, sign *regexp.Regexp) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}}
		if strings.HasPrefix(url, "https:") {
			if transport.TLSClientConfig.RootCAs, err = certutil.NewPool(kube.CACert); err != nil {
				return bootstrap.NotYet(err)
			}
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := (&http.Client{Transport: transport, Timeout: 5 * time.Second}).Do(request)
		if err != nil {
			return bootstrap.NotYet(err)
		}
		defer response.Body.Close()
		if response.StatusCode == http.StatusOK {
			if sign != nil && !sign.MatchReader(bufio.NewReader(response.Body)) {
				return bootstrap.NotYetf("it has not finished starting")
			}
			return nil
		}
		const enough = 200
		body, _ := io.ReadAll(io.LimitReader(response.Body, enough))
		return bootstrap.NotYetf("%s answers %s: %q", url, response.Status, body)
	}
}
