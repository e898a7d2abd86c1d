VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# The property tests' seed. 0 picks one at random.
SEED ?= 1

.PHONY: build test demo bench lint

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X bootstrap/bootstrap.Version=$(VERSION)' -o bin/bootstrap .

# One package at a time: several start real API servers, and the lab wants the cores to itself.
test: build
	scripts/lab/prepare
	RAPID_SEED=$(SEED) CGO_ENABLED=0 go test -trimpath -p 1 -count 1 -timeout 25m ./...

demo: build
	scripts/lab/demo

bench: build
	scripts/lab/bench

lint:
	scripts/lint
