VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# The property tests' seed. 0 picks one at random.
SEED ?= 1
PREFIX ?= /usr/local
BINARY = bin/bootstrap

.PHONY: build install dist test test-release test-vm demo bench lint

build:
	CGO_ENABLED=0 go build -trimpath -buildvcs=false -tags urfave_cli_no_docs -ldflags '-s -w -X bootstrap/bootstrap.Version=$(VERSION)' -o '$(BINARY)' .

install: build
	install -D bin/bootstrap '$(DESTDIR)$(PREFIX)/bin/bootstrap'
	scripts/dist-completions '$(DESTDIR)$(PREFIX)/share'
	scripts/dist-units '$(DESTDIR)$(PREFIX)'

dist: build
	scripts/dist '$(VERSION)' dist amd64 arm64

# One package at a time: several start real API servers, and the lab wants the cores to itself.
test: build
	scripts/lab/prepare
	RAPID_SEED=$(SEED) CGO_ENABLED=0 go test -trimpath -p 1 -count 1 -timeout 28m ./...

# Too slow for every change: it builds two whole releases, one with an empty build cache.
test-release: build
	CGO_ENABLED=0 go test -trimpath -tags release -count 1 -timeout 40m -run '^TestRelease' ./e2e

# Too slow as well: QEMU emulates the processor.
test-vm: build
	scripts/lab/vm e2e/vm-master.sh
	KERNEL_ARGS=cgroup_disable=memory scripts/lab/vm e2e/vm-no-memory-cgroup.sh
	scripts/lab/vm e2e/vm-lab.sh
	e2e/cloud-init-vm.sh

demo: build
	scripts/lab/demo

bench: build
	scripts/lab/bench

lint:
	scripts/lint
