# For Enterprise Linux 9 and 10, with CRB and EPEL. build.sh gathers the sources.

# Their DPDK lacks the ACL library and the bonding, af_packet and null drivers, so the packages bring
# their own. With system_dpdk they use one that has all that.
%bcond_with system_dpdk
%{!?dpdk_version: %global dpdk_version 24.11.8}
# dpdk_libs, if defined, narrows its libraries as dpdk_nics does its drivers.
%{!?dpdk_nics: %global dpdk_nics common/iavf,common/mlx5,net/bnxt,net/e1000,net/i40e,net/iavf,net/ice,net/igc,net/ixgbe,net/mlx4,net/mlx5}

%bcond_without xdp
# Only there is EPEL known to have it.
%if 0%{?rhel} == 9 && "%{_target_cpu}" == "x86_64"
%bcond_without hyperscan
%else
%bcond_with hyperscan
%endif

%if 0%{?rhel} == 9
%global toolset gcc-toolset-14
%endif
%global _lto_cflags %{nil}

%if %{with system_dpdk}
%global libraries %{_libdir}
%else
# Out of sight of programs and packages that use the system's DPDK.
%global libraries %{_libdir}/dpdk-ipoib
%global __provides_exclude_from ^%{libraries}/
%global __requires_exclude ^(pkgconfig\\()?(librte_|libdpdk)
%endif

Name:           dpdk-ipoib
Version:        0.3.0
Release:        1%{?dist}
Summary:        IP over InfiniBand on DPDK: gateway daemon and tools
License:        BSD-3-Clause
Source0:        dpdk-ipoib-%{version}.tar.gz
# With system_dpdk too, for the driver headers.
Source1:        dpdk-%{dpdk_version}.tar.xz
ExclusiveArch:  x86_64 aarch64

%if %{defined toolset}
BuildRequires:  %{toolset}-binutils
BuildRequires:  %{toolset}-gcc-c++
BuildRequires:  %{toolset}-gcc-plugin-annobin
%else
BuildRequires:  gcc-c++ >= 12
%endif
BuildRequires:  cli11-devel
BuildRequires:  fmt-devel
BuildRequires:  json-devel
BuildRequires:  libmicrohttpd-devel >= 0.9.72
BuildRequires:  libmnl-devel
BuildRequires:  libnl3-devel
BuildRequires:  libpcap-devel
BuildRequires:  meson >= 0.63
BuildRequires:  rdma-core-devel >= 44
BuildRequires:  systemd-devel
BuildRequires:  tomlplusplus-devel
%if %{with xdp}
BuildRequires:  clang
BuildRequires:  libbpf-devel
BuildRequires:  libxdp-devel
%endif
%if %{with hyperscan}
BuildRequires:  pkgconfig(libhs)
%endif
%if %{with system_dpdk}
BuildRequires:  pkgconfig(libdpdk) = %{dpdk_version}
%else
# DPDK reads compressed firmware by libarchive.
BuildRequires:  libarchive-devel
BuildRequires:  numactl-devel
BuildRequires:  python3-pyelftools
Requires:       %{name}-dpdk%{?_isa} = %{version}-%{release}
%endif
Requires:       iproute
# For dpdk-devbind.py and dpdk-hugepages.py.
Recommends:     dpdk-tools

%description
Routes IPv4 and IPv6 between InfiniBand, Ethernet and the host, in user space.
It works with unmodified Linux IPoIB hosts and OpenSM.

This package has the daemon, its control tool and its benchmark. The service
is installed disabled, with a configuration that touches no adapter.

%package libs
Summary:        IP over InfiniBand on DPDK: shared library
%if %{without system_dpdk}
Requires:       %{name}-dpdk%{?_isa} = %{version}-%{release}
%endif

%description libs
The engine of dpdk-ipoib, for applications that send and receive on InfiniBand
themselves or add a packet stage to the gateway.

%package devel
Summary:        IP over InfiniBand on DPDK: development files
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}
%if %{without system_dpdk}
Requires:       %{name}-dpdk%{?_isa} = %{version}-%{release}
%endif

%description devel
The headers and the pkg-config file of the dpdk-ipoib library. Its manual and
examples are in the package dpdk-ipoib.

%package driver
Summary:        IP over InfiniBand on DPDK: ethdev driver
%if %{with system_dpdk}
%{?requires_eq:%requires_eq dpdk}
%else
Requires:       %{name}-dpdk%{?_isa} = %{version}-%{release}
%endif

%description driver
net_ipoib gives any DPDK application an InfiniBand port, which it sees as
Ethernet. It works only with the release of DPDK that it was built for.

%if %{without system_dpdk}
%package dpdk
Summary:        IP over InfiniBand on DPDK: its own DPDK
Provides:       bundled(dpdk) = %{dpdk_version}

%description dpdk
The libraries and drivers of DPDK for dpdk-ipoib, in a folder of their own.
%endif

%prep
%setup -q
mkdir dpdk
tar -xf %{SOURCE1} -C dpdk --strip-components=1 --no-same-owner --no-same-permissions

%build
%{?toolset:. /opt/rh/%{toolset}/enable}
%set_build_flags
# Meson chooses the level: -O3, and -O1 for what is slow to compile and never in a hurry.
CFLAGS=$(echo "$CFLAGS" | sed 's/-O2//')
CXXFLAGS=$(echo "$CXXFLAGS" | sed 's/-O2//')

%if %{without system_dpdk}
LDFLAGS="$LDFLAGS -Wl,-rpath,%{libraries}"
meson setup build-dpdk dpdk --buildtype=release --default-library=shared \
  --prefix=%{_prefix} --libdir=%{libraries} --includedir=%{_includedir}/dpdk-ipoib/dpdk \
  -Dplatform=generic -Ddeveloper_mode=disabled -Dtests=false '-Ddisable_apps=*' \
  %{?dpdk_libs:-Denable_libs=%{dpdk_libs}} \
  -Denable_drivers=bus/auxiliary,bus/pci,bus/vdev,mempool/ring,net/af_packet,net/bonding,net/null,net/ring,net/virtio,%{dpdk_nics}
ninja -C build-dpdk %{?_smp_mflags}
staged=$PWD/staged
meson install -C build-dpdk --quiet --no-rebuild --destdir "$staged"
mkdir -p pkgconfig
for name in libdpdk libdpdk-libs; do
  sed "s|^prefix=|&$staged|" "$staged%{libraries}/pkgconfig/$name.pc" >pkgconfig/$name.pc
done
export PKG_CONFIG_PATH="$PWD/pkgconfig:$PKG_CONFIG_PATH"
# The build links DPDK's drivers by name, and runs the programs for their manual pages.
LDFLAGS="$LDFLAGS -L$staged%{libraries}"
export LD_LIBRARY_PATH="$staged%{libraries}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
%endif

meson setup build --buildtype=release --native-file=packaging/unity.ini \
  --prefix=%{_prefix} --libdir=%{libraries} --libexecdir=%{_libexecdir} --sysconfdir=%{_sysconfdir} \
  --auto-features=enabled -Ddriver_headers=dpdk \
  %{!?with_xdp:-Dxdp=disabled} %{!?with_hyperscan:-Dhyperscan=disabled}
ninja -C build %{?_smp_mflags}

%install
%if %{without system_dpdk}
mkdir -p %{buildroot}%{_libdir} %{buildroot}%{_includedir}
cp -a staged%{libraries} %{buildroot}%{_libdir}
cp -a staged%{_includedir}/dpdk-ipoib %{buildroot}%{_includedir}
rm %{buildroot}%{libraries}/*.a
find %{buildroot}%{libraries} -name '*.so' -printf '%{libraries}/%%P\n' >dpdk-devel.files
sed -i '/^[A-Za-z]*\.private:/d' %{buildroot}%{libraries}/pkgconfig/libdpdk*.pc
sed -i 's|^Libs:|& -Wl,-rpath,${libdir}|' %{buildroot}%{libraries}/pkgconfig/libdpdk-libs.pc
%endif
meson install -C build --no-rebuild --destdir %{buildroot}

# Only that the daemon runs, since the tests need root.
%check
LD_LIBRARY_PATH=%{buildroot}%{libraries} %{buildroot}%{_bindir}/dpdk-ipoib --check \
  --config %{buildroot}%{_sysconfdir}/dpdk-ipoib/dpdk-ipoib.toml

# Installing starts and enables nothing, whatever the presets say.

%preun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
  systemctl --quiet disable --now dpdk-ipoib.service || :
fi

# A refusal leaves the old daemon running, and is no reason to fail the upgrade.
%postun
if [ "$1" -ge 1 ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  if systemctl --quiet is-active dpdk-ipoib.service && ! said=$(dpdk-ipoib-ctl restart 2>&1); then
    echo "dpdk-ipoib.service was not restarted: $said" >&2
  fi
fi

%files
%license LICENSE
%doc %{_datadir}/doc/dpdk-ipoib/
%dir %{_sysconfdir}/dpdk-ipoib
%config(noreplace) %{_sysconfdir}/dpdk-ipoib/dpdk-ipoib.toml
%config(noreplace) %{_sysconfdir}/default/dpdk-ipoib
%{_bindir}/dpdk-ipoib
%{_bindir}/dpdk-ipoib-bench
%{_bindir}/dpdk-ipoib-ctl
%{_libexecdir}/dpdk-ipoib/
%{_prefix}/lib/systemd/network/05-dpdk-ipoib.link
%{_prefix}/lib/systemd/network/05-dpdk-ipoib.network
%{_prefix}/lib/systemd/networkd.conf.d/
%{_prefix}/lib/systemd/system/dpdk-ipoib.service
%{_prefix}/lib/systemd/system/dpdk-ipoib-clean-up.service
%{_prefix}/lib/udev/rules.d/70-dpdk-ipoib.rules
%{_datadir}/bash-completion/
%{_mandir}/man1/dpdk-ipoib-bench.1*
%{_mandir}/man8/dpdk-ipoib.8*
%{_mandir}/man8/dpdk-ipoib-ctl.8*

%files libs
%license LICENSE
%{libraries}/libdpdk-ipoib.so.0*

%files devel %{!?with_system_dpdk:-f dpdk-devel.files}
%{_includedir}/dpdk-ipoib/
%{libraries}/libdpdk-ipoib.so
%if %{with system_dpdk}
%{libraries}/pkgconfig/dpdk-ipoib.pc
%else
%{libraries}/pkgconfig/
%endif

%files driver
%license LICENSE
%{libraries}/librte_net_ipoib.so
%dir %{libraries}/dpdk
%dir %{libraries}/dpdk/pmds-*
%{libraries}/dpdk/pmds-*/librte_net_ipoib.so

%if %{without system_dpdk}
%files dpdk
%license dpdk/license/
%dir %{libraries}
%dir %{libraries}/dpdk
%dir %{libraries}/dpdk/pmds-*
%{libraries}/librte_*.so.*
%{libraries}/dpdk/pmds-*/*.so.*
%endif

%changelog
* Sat Jan 02 2027 The dpdk-ipoib project <maintainers@dpdk-ipoib.invalid> - 0.3.0-1
- See CHANGELOG.md.
