version: "2"
run:
  tests: true
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, gosec, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    depguard:
      rules:
        shared-code-imports-no-phase:
          files: ["**/bootstrap/*.go", "**/bootstrap/{backup,cli,cluster,config,etcd,grains,host,kube,machine,pki,setup,state,userdata,yamlerror}/*.go", "**/bootstrap/cloudinit/**", "!**/main.go"]
          deny:
            - {pkg: bootstrap/network, desc: imports run one way}
            - {pkg: bootstrap/units, desc: imports run one way}
            - {pkg: bootstrap/addons, desc: imports run one way}
        units-imports-no-other-phase:
          files: ["**/units/**"]
          deny:
            - {pkg: bootstrap/network, desc: imports run one way}
            - {pkg: bootstrap/addons, desc: imports run one way}
    gosec:
      # Reading the files and running the programs that its settings name is this program's job.
      excludes: [G204, G304, G702, G703]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: _test\.go, linters: [gosec], text: "G(101|301|302|306|404)"} # test data, modes and seeded randomness
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [bootstrap]
