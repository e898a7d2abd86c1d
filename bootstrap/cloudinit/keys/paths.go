package keys

// cloud-init's places, which other tools and people's user-data rely on.
const (
	CloudDir = "/var/lib/cloud"
	// InstanceDir is a link to the folder of this instance.
	InstanceDir = CloudDir + "/instance"
	DataDir     = CloudDir + "/data"
	RunDir      = "/run/cloud-init"
	OutputLog   = "/var/log/cloud-init-output.log"
)
