#!/usr/bin/env bash
# Usage: install-chromium.sh DIR LINK
# Makes LINK run a Chromium: the one on PATH, or else Debian's. Root installs that
# package; for anyone else it is unpacked into DIR.
set -euo pipefail
dir=$1 link=$2
mkdir -p "$(dirname "$link")"

for name in chromium chromium-browser google-chrome; do
	if found=$(command -v "$name"); then
		exec ln -sf "$found" "$link"
	fi
done
if ! command -v apt-get >/dev/null; then
	echo "The test of DSH's page needs Chromium: put chromium or google-chrome on PATH." >&2
	exit 1
fi

if [ "$(id -u)" = 0 ]; then
	apt-get -qq update
	DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends chromium fonts-liberation
	exec ln -sf "$(command -v chromium)" "$link"
fi

mkdir -p "$dir"/apt/{lists,archives}/partial
apt=(apt-get -qq -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
	-o "Dir::State::Lists=$dir/apt/lists" -o "Dir::Cache=$dir/apt")
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends chromium
for deb in "$dir"/apt/archives/*.deb; do
	dpkg-deb --extract "$deb" "$dir"
done
rm -rf "$dir/apt"

libraries=$(printf '%s:' "$dir"/{,usr/}lib/*-linux-gnu "$dir"/usr/lib/*-linux-gnu/pulseaudio)
rm -f "$link"
printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s/usr/lib/chromium/chromium" "$@"\n' "${libraries%:}" "$dir" >"$link"
chmod +x "$link"
