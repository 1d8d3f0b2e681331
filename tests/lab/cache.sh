# shellcheck shell=bash
# Shared by the lab's scripts: things that are built once and kept in the user's cache.

lab=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/fiorpma-lab
PATH=$PATH:/usr/sbin:/sbin

# cached NAME FUNCTION [INPUT...]: set $built to a folder in which FUNCTION has run to its end.
# The folder's name depends on the function's text and on the inputs, so a changed recipe is built afresh.
cached() {
  local name=$1 recipe=$2
  built=$cache/$name-$({ declare -f "$recipe"; printf '%s\n' "${@:3}"; } | sha256sum | cut -c 1-12)
  [[ -e $built/.complete ]] && return
  mkdir -p "$cache"
  (
    flock 9
    [[ -e $built/.complete ]] && exit
    echo "Preparing $built, once"
    rm -rf "$built"
    mkdir "$built"
    cd "$built" || exit
    "$recipe"
    touch "$built/.complete"
  ) 9> "$built.lock" >&2
}

# private_apt PROGRAM ARGUMENT...: apt with package lists of its own under $built/apt, which needs no root.
private_apt() {
  mkdir -p "$built"/apt/{lists,cache/archives}/partial
  "$1" -o Dir::State::lists="$built/apt/lists" -o Dir::Cache="$built/apt/cache" -o Dir::Cache::pkgcache=pkgcache.bin \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 -o Acquire::Languages=none -o Acquire::GzipIndexes=false \
    -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false "${@:2}"
}

# codename: print this Debian's, such as bookworm.
codename() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

# mirror: print the address from which apt gets this Debian.
mirror() {
  # shellcheck disable=SC2016 # apt expands it
  apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $(codename)" | awk 'NR == 1' | grep . ||
    { echo "The lab needs Debian 12 or 13, and apt's sources have no '$(codename)'" >&2; exit 2; }
}

# suite_apt SUITE PROGRAM ARGUMENT...: private_apt for another Debian, from this one's mirror and with nothing installed.
suite_apt() {
  local mirror
  mirror=$(mirror)
  # A mirror's copy of testing may be older than its week of validity. Its signature is still checked.
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg check-valid-until=no] $mirror $1 main" > "$built/sources.list"
  # apt keeps its lock beside this empty list of installed packages.
  mkdir -p "$built/apt"
  touch "$built/apt/status"
  private_apt "$2" -o Dir::Etc::sourcelist="$built/sources.list" -o Dir::Etc::sourceparts=- \
    -o Dir::State::status="$built/apt/status" "${@:3}"
}

# unpack_debs: unpack here all that apt has downloaded, which needs no root, and forget apt.
unpack_debs() {
  find . -name '*.deb' -print0 | xargs -0 -P "$(nproc)" -I '{}' dpkg-deb -x '{}' .
  rm -rf apt ./*.deb
}

# launcher ROOT PROGRAM: print a script that runs a program of an unpacked Debian with that one's own C library.
launcher() {
  local lib=$1/usr/lib/x86_64-linux-gnu
  # shellcheck disable=SC2016 # the launcher expands it
  printf '#!/bin/bash\nexec %q --library-path %q"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" %q "$@"\n' \
    "$lib/ld-linux-x86-64.so.2" "$lib" "$1/usr/bin/$2"
}

# need GROUP...: install what is missing from these groups of tests/lab/packages.
need() { "$lab/install-packages" "$@"; }
