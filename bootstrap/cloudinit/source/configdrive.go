package source

import (
	"context"
	"os"
	"path/filepath"

	"bootstrap/bootstrap/cloudinit/web"
)

var configDrive = Source{
	Name: "ConfigDrive",
	Detect: func(_ context.Context, m *Machine) (bool, error) {
		_, found, err := m.configDrive()
		return found, err
	},
	Read: readConfigDrive,
}

func (m *Machine) configDrive() (medium, bool, error) {
	if folder, ok := folderWith([]string{"openstack"}, filepath.Join(m.Root, "config-drive"), m.seed("config_drive")); ok {
		return folder, true, nil
	}
	return m.labelled("config-2")
}

func readConfigDrive(_ context.Context, m *Machine) (instance *Instance, err error) {
	drive, found, err := m.configDrive()
	if !found {
		return nil, missing(err, "there is no volume labelled config-2")
	}
	err = drive.visit(func(dir string) error {
		entries, err := os.ReadDir(dir + "/openstack")
		if err != nil {
			return err
		}
		var versions []string
		for _, entry := range entries {
			versions = append(versions, entry.Name())
		}
		instance, err = readOpenStackTree(drive.name, versions, func(path string, _ bool) ([]byte, error) {
			return web.ReadFile(filepath.Join(dir, "openstack", filepath.Clean("/"+path)))
		})
		return err
	})
	return instance, err
}
