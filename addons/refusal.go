package addons

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"bootstrap/bootstrap"
)

// explain makes the error of a write fit to be shown, and marks it NotYet unless only another file can
// mend it.
func explain(key objectKey, err error) error {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return bootstrap.NotYet(err)
	}
	status := refusal.Status()
	if key.GroupKind == secretKind {
		err = errors.New(withoutContent(status))
	}
	if hopeless(status) {
		return err
	}
	return bootstrap.NotYet(err)
}

func hopeless(status metav1.Status) bool {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(status.Message, phrase) })
	}
	switch status.Code {
	case http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType:
		return !says("already allocated") // a renamed Service gets its address or port once the old one is pruned
	case http.StatusForbidden: // rights, quota and a pod's ServiceAccount can still come
		return says("denied the request", "denied request", "violates PodSecurity")
	case http.StatusInternalServerError: // the code that server-side apply gives to a field that does not fit the schema
		return says("failed to create typed patch object", "unable to convert unstructured object",
			"request is too large", "larger than max")
	}
	return false
}

// withoutContent is the server's reason to refuse a Secret, less any part that could quote it.
func withoutContent(status metav1.Status) string {
	if status.Code == http.StatusNotFound || status.Code == http.StatusUnauthorized {
		return status.Message
	}
	// Each of these ends the part that the server words itself.
	for _, end := range []string{"denied the request", "denied request", "failed calling webhook", "field not declared in schema",
		"expected string", "expected map", "illegal base64 data", "cannot patch resource", "being terminated", "exceeded quota"} {
		if before, _, found := strings.Cut(status.Message, end); found && !strings.Contains(before, "got ") && status.Reason != metav1.StatusReasonInvalid {
			return before + end
		}
	}
	reason := http.StatusText(int(status.Code))
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			reason += fmt.Sprintf("; %s: %s", cause.Field, cause.Type)
		}
	}
	return reason + " (the rest may quote the Secret; `kubectl apply --server-side --dry-run=server` shows it)"
}
