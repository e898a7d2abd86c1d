package parts

import (
	"fmt"
	"strings"

	"bootstrap/bootstrap/cloudinit/web"
)

// include takes one address a line. A further #include or #include-once line switches between the two.
func (s *Splitter) include(part Part, depth int) error {
	once := part.Type == includeOnce
	for i, line := range strings.Split(string(part.Content), "\n") {
		line = strings.TrimSpace(line)
		switch typeByPrefix([]byte(line)) {
		case includeOnce:
			once, line = true, line[len("#include-once"):]
		case include:
			once, line = false, line[len("#include"):]
		}
		address := strings.TrimSpace(line)
		if address == "" || address[0] == '#' {
			continue
		}
		var content []byte
		err := web.Check(address)
		if err == nil {
			content, err = s.Fetch(address, once, s.parts)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: include: %w", part.Name, i+1, err)
		}
		if err := s.document(web.Shown(address), content, depth); err != nil {
			return err
		}
	}
	return nil
}
