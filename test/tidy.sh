#!/usr/bin/env bash
# Runs clang-tidy on one unit of the build, unless the very same input has passed before.
#
#   tidy.sh BUILD_FOLDER UNIT    from the project's root; the build must be configured for clang,
#                                and have test/libtidy-scope.so
set -euo pipefail
build=$1 unit=$2
cache=${XDG_CACHE_HOME:-$HOME/.cache}/dpdk-ipoib/tidy

command=$(jq -r --arg file "$unit" 'first(.[] | select(.file == $file)).command' \
  "$build/compile_commands.json")
command=${command#*ccache }
command=${command%% -MD *}

# -frewrite-includes keeps comments and macro definitions, which checks and NOLINT depend on.
key=$({
  clang-tidy-19 --version | grep version
  clang-tidy-19 --dump-config --config-file=.clang-tidy -p "$build" "$build/$unit" | grep -v '^User:'
  echo "$command"
  cd "$build" && bash -c "$command -w -E -frewrite-includes \"\$1\"" - "$unit"
} | sed "s|$PWD||g" | sha256sum | cut -d ' ' -f 1)
[[ -e $cache/$key ]] && exit 0

findings=$(clang-tidy-19 --quiet --config-file=.clang-tidy -p "$build" "$build/$unit" \
  --load "$build/test/libtidy-scope.so" --checks ipoib-own-code-only 2>&1) || { echo "$findings" && exit 1; }
mkdir -p "$cache"
touch "$cache/$key"
