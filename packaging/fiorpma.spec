# packaging/rpm has laid the files out already. rpmbuild finds the libraries that they need.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: fiorpma
Version: %{built_version}
Release: 1
Summary: fio engine that benchmarks durable writes over RDMA
License: GPL-2.0-only
Requires: fio >= 3.19, util-linux
Recommends: libibverbs-utils
Recommends: librpma
Recommends: openssh-clients
Suggests: ndctl

%description
An external ioengine for stock fio that measures durable remote writes to SSDs
and persistent memory, and a command that checks a host, sweeps the engine
over a plan of workloads and charts the results.

%install
mkdir -p %{buildroot}
cp -a %{stage}/usr %{buildroot}/

%files
/usr/bin/fiorpma
/usr/lib64/*
/usr/share/fiorpma
/usr/share/doc/fiorpma
/usr/share/man/man?/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
