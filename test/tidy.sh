#!/usr/bin/env bash
# Runs clang-tidy on one source file, unless the very same input has passed before.
#
#   tidy.sh BUILD_FOLDER FILE    from the project's root; the build must be configured for clang
set -euo pipefail
build=$1 file=$2
cache=${XDG_CACHE_HOME:-$HOME/.cache}/dpdk-ipoib/tidy

command=$(jq -r --arg file "../$file" 'first(.[] | select(.file == $file)).command' \
  "$build/compile_commands.json")
[[ $command ]] || { echo "$file: no meson.build compiles it" && exit 1; }
command=${command#*ccache }
command=${command%% -MD *}

# -frewrite-includes keeps comments and macro definitions, which checks and NOLINT depend on.
key=$({
  clang-tidy-19 --version | grep version
  clang-tidy-19 --dump-config -p "$build" "$file" | grep -v '^User:'
  echo "${command//"$PWD"/}"
  cd "$build" && bash -c "$command -w -E -frewrite-includes \"\$1\"" - "../$file"
} | sha256sum | cut -d ' ' -f 1)
[[ -e $cache/$key ]] && exit 0

findings=$(clang-tidy-19 --quiet -p "$build" "$file" 2>&1) || { echo "$findings" && exit 1; }
mkdir -p "$cache"
touch "$cache/$key"
