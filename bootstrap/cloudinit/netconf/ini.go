package netconf

import (
	"fmt"
	"strconv"
	"strings"
)

// ini writes both renderers' files. Every value was parsed or matched before, so none needs escaping.
type ini struct {
	text    strings.Builder
	pending string
}

const fileHeader = "# Written by bootstrap cloud-init from the datasource, once for each instance.\n"

// section begins one, if a value follows.
func (f *ini) section(name string) { f.pending = name }

// set leaves out an empty value.
func (f *ini) set(key, value string) {
	if value == "" {
		return
	}
	if f.pending != "" {
		fmt.Fprintf(&f.text, "\n[%s]\n", f.pending)
		f.pending = ""
	}
	fmt.Fprintf(&f.text, "%s=%s\n", key, value)
}

func (f *ini) bytes() []byte { return []byte(fileHeader + f.text.String()) }

// when is the value if the condition holds, and otherwise empty.
func when(condition bool, value string) string {
	if condition {
		return value
	}
	return ""
}

func positive(number int) string { return when(number > 0, strconv.Itoa(number)) }
