# nfpm's description of the .deb and the .rpm. scripts/dist fills in the variables and the files.
name: bootstrap
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: admin
maintainer: The bootstrap project
description: |
  Turns a blank Linux machine into a Kubernetes master or node
  Installing the package starts nothing: run `bootstrap` to set the machine up.
recommends: [ca-certificates]
rpm:
  buildhost: localhost # the real name would differ between builds
contents:
  - {src: bootstrap, dst: /usr/bin/bootstrap}
  - {src: share/bash-completion/completions/bootstrap, dst: /usr/share/bash-completion/completions/bootstrap}
  - {src: share/fish/vendor_completions.d/bootstrap.fish, dst: /usr/share/fish/vendor_completions.d/bootstrap.fish}
  - {src: share/zsh/site-functions/_bootstrap, dst: /usr/share/zsh/vendor-completions/_bootstrap, packager: deb}
  - {src: share/zsh/site-functions/_bootstrap, dst: /usr/share/zsh/site-functions/_bootstrap, packager: rpm}
  - {src: lib/systemd/system/*.service, dst: /usr/lib/systemd/system/}
  - {src: lib/systemd/system-generators/bootstrap-cloud-init, dst: /usr/lib/systemd/system-generators/bootstrap-cloud-init}
