package kube

// kubeadm's places, which other tools expect.
const (
	Dir         = "/etc/kubernetes"
	PKIDir      = Dir + "/pki"
	AddonsDir   = Dir + "/addons"
	CACert      = PKIDir + "/ca.crt"
	AdminConf   = Dir + "/admin.conf"
	KubeletConf = Dir + "/kubelet.conf"
	// SuperAdminConf bypasses RBAC, and reaches the API server on loopback. bootstrap uses it on a master.
	SuperAdminConf = Dir + "/super-admin.conf"
	// SuperAdminCredential is the certificate and key that SuperAdminConf points to.
	SuperAdminCredential = PKIDir + "/super-admin.pem"
	// KubeletDir holds pods' volumes, among other things.
	KubeletDir = "/var/lib/kubelet"
	// NodeCredential is this node's client certificate and key, in one file so that they change together.
	NodeCredential = KubeletDir + "/pki/kubelet-client-current.pem"
	// Port is the API server's.
	Port = 6443
	// KubeletPort is where the API server calls a node.
	KubeletPort = 10250
	// ServerName is in every API server's certificate and in no node's, so it can be verified whichever
	// address or name leads to the master.
	ServerName = "kubernetes"
)
