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
  "$1" -o Dir::State::lists="$built/apt/lists" -o Dir::Cache="$built/apt/cache" \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 -o Acquire::Languages=none "${@:2}"
}

# suite_apt SUITE PROGRAM ARGUMENT...: private_apt for another Debian, from this one's mirror and with nothing installed.
suite_apt() {
  local mirror
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | awk 'NR == 1')
  [[ $mirror ]] || { echo "The lab needs Debian 12, and apt's sources have no 'bookworm'"; exit 2; }
  # A mirror's copy of testing may be older than its week of validity. Its signature is still checked.
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg check-valid-until=no] $mirror $1 main" > "$built/sources.list"
  private_apt "$2" -o Dir::Etc::sourcelist="$built/sources.list" -o Dir::Etc::sourceparts=- -o Dir::State::status=/dev/null "${@:3}"
}

# need GROUP...: install what is missing from these groups of tests/lab/packages.
need() { "$lab/install-packages" "$@"; }
