// Package scripts lets the program carry the install script. Go embeds only from a package's own folder.
package scripts

import _ "embed" // for the directive below

// Install is the text of install.sh.
//
//go:embed install.sh
var Install string
