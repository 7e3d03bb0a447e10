#!/usr/bin/env bash
# Unpacks Debian's source package of PAPI under build/, once, and prints the folder. With several
# versions it takes the first that can be had. The system's apt state is left alone.
#
#   fetch-papi.sh 7.2.0 7.0.0
set -euo pipefail

declare -A suites=([7.0.0]=bookworm [7.2.0]="forky sid")
declare -A checksums=(
    [7.0.0]=799dcc317a47da96beaeed445812ecb6ae49df7c0504a4569797c1f7d74c4fd2
    [7.2.0]=f806e77e8cd08a0d3e4c002d8a8d3fefc64840ff663c2ac46bd66398c779c6db
)

store=$(cd "$(dirname "$0")/.." && pwd)/build/papi-source
mkdir -p "$store"
exec 9>"$store/lock"
flock 9
scratch=$(mktemp -d "$store/download.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

# Runs as a condition, where a failure does not end the script by itself.
fetch() {
    local version=$1 suite=$2 release mirror
    local folder=$scratch/$suite tarball=papi_$1.orig.tar.gz
    local apt=(apt-get -qq -o "Dir::Cache=$folder" -o "Dir::State::Lists=$folder/lists"
        -o "Dir::Etc::SourceList=$folder/papi.list" -o Dir::Etc::SourceParts=/dev/null)
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # apt expands the field.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" | sed -n 1p)
    mkdir -p "$folder/lists/partial" "$folder/tree"
    # The checksum below stands in for the signature of a release whose key may be missing here.
    echo "deb-src [trusted=yes] $mirror $suite main" >"$folder/papi.list"
    cd "$folder" &&
        "${apt[@]}" update &&
        "${apt[@]}" source --download-only --tar-only papi &&
        sha256sum --check <<<"${checksums[$version]}  $tarball" &&
        tar -xf "$tarball" -C tree --strip-components=1 &&
        mv tree "$store/$version"
}

for version; do
    for suite in ${suites[$version]}; do
        if [[ -d $store/$version ]] || fetch "$version" "$suite" >>"$scratch/log" 2>&1; then
            echo "$store/$version"
            exit
        fi
    done
done
cat "$scratch/log" >&2
echo "Debian's source of PAPI $* could not be fetched. Unpack a PAPI release and pass PAPI_SRC=DIR." >&2
exit 1
