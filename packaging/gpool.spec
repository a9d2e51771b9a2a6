# packaging/build defines the version, the architecture's tree, and the folder of these files.
Name: gpool
Version: %{gpool_version}
Release: 1
Summary: Shares GPUs among unmodified CUDA jobs
License: Apache-2.0
Requires: glibc >= 2.17
AutoReqProv: no

%global __os_install_post %{nil}
%global _build_id_links none
# What RHEL 8's rpm can read.
%global _binary_payload w9.gzdio

%description
Each job has a guaranteed share of a card's time and a fenced part of its memory.

%install
cp -a "%{gpool_tree}/." "%{buildroot}"

%post -f "%{gpool_scripts}/after-install"

%preun -f "%{gpool_scripts}/before-remove"

%postun -f "%{gpool_scripts}/after-remove"

%files
%defattr(-,root,root,-)
%dir /etc/gpool
%config(noreplace) /etc/gpool/gpoold.toml
/usr/bin/*
/usr/lib/gpool
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
/usr/share/man/man*/*
/usr/share/gpool
/usr/share/doc/gpool
