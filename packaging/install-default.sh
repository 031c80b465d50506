#!/bin/sh
# For `meson install`: installs a configuration file, unless there is one that may have been edited.
#
#   install-default.sh SOURCE TARGET
set -eu
target=${DESTDIR:-}$2
if [ -e "$target" ]; then
  echo "Keeping $target"
else
  echo "Installing $target"
  install -D -m 644 "$1" "$target"
fi
