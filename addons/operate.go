package addons

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"bootstrap/bootstrap"
	"bootstrap/bootstrap/machine"
	"bootstrap/bootstrap/setup"
	"bootstrap/units"
)

// Report is the phase's part of `bootstrap status`.
func Report(_ context.Context, m *machine.Machine) []setup.Section {
	if !m.IsMaster() {
		return nil
	}
	const next = "see " + logFile
	status, err := readStatus()
	section := setup.Section{Name: "addons"}
	if err != nil {
		section.Items = append(section.Items, setup.Judge(service, err, "run `bootstrap`, and "+next))
	}
	if status.Acting != "" {
		return []setup.Section{{Name: "addons", Items: []setup.Item{{Name: "standing by", Detail: "while " + status.Acting + " applies its folder"}}}}
	}
	all, objects := setup.Item{Name: "applied"}, 0
	for _, file := range status.Files {
		item := setup.Item{Name: file.Name, Detail: describe(file.State, file.Reason), Parts: objectItems(file.Objects)}
		if file.State.wrong() {
			item.Problem, item.Next = item.Detail, next
			section.Items = append(section.Items, item)
		} else if all.Parts = append(all.Parts, item); file.State == Applied {
			objects += len(file.Objects)
		}
	}
	if err := status.Err(); err != nil && len(section.Items) == 0 {
		section.Items = append(section.Items, setup.Judge(service, err, next))
	}
	if all.Detail = fmt.Sprint(objects, " objects"); objects > 0 || len(all.Parts) > 0 || len(section.Items) == 0 {
		section.Items = append(section.Items, all)
	}
	if len(status.Removed) > 0 {
		section.Items = append(section.Items, setup.Item{Name: string(LeftOver), Detail: fmt.Sprint(len(status.Removed), " objects"), Parts: objectItems(status.Removed)})
	}
	if status.PruneHold != "" {
		section.Items = append(section.Items, setup.Item{Name: "pruning", Detail: "is on hold: " + status.PruneHold})
	}
	return []setup.Section{section}
}

func describe(state State, reason string) string {
	return strings.TrimSuffix(string(state)+": "+reason, ": ")
}

func objectItems(objects []ObjectStatus) (items []setup.Item) {
	for _, object := range objects {
		items = append(items, setup.Item{Name: object.Name, Detail: describe(object.State, object.Reason)})
	}
	return items
}

// Undo is the phase's part of a reset. The user's manifests stay.
func Undo(*machine.Machine) bootstrap.Resource {
	logs := bootstrap.Func("file "+logFile, func(context.Context) (*bootstrap.Change, error) {
		rotated, err := filepath.Glob(strings.TrimSuffix(logFile, ".log") + "*.log")
		if len(rotated) == 0 {
			return nil, err
		}
		return &bootstrap.Change{Summary: "remove", Do: func(context.Context) (err error) {
			for _, path := range rotated {
				err = errors.Join(err, os.Remove(path))
			}
			return err
		}}, nil
	})
	return bootstrap.Sequence(units.Removed(units.Component{Name: service}), logs)
}
