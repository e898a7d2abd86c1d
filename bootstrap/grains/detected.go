package grains

import "bootstrap/bootstrap/state"

// Detected is the cloud whose datasource `bootstrap cloud-init` read. A reset leaves it.
const Detected = state.File[string]("/var/lib/cloud/data/bootstrap-cloud.json")

// DetectedCloud is the grain cloud that follows from the datasource. A file that cannot be read has none.
func DetectedCloud() string {
	cloud, _, _ := Detected.Load()
	return cloud
}
