#!/usr/bin/env bash
# Prints a program's manual page: a template, with its --help and each command's in place of @HELP@.
#
#   man-page.sh TEMPLATE [EMULATOR...] PROGRAM
set -euo pipefail
template=$1 program=("${@:2}")

# to_roff [COMMAND]: its help. CLI11 starts each description in column 31, if need be on a new line.
to_roff() {
  "${program[@]}" "$@" --help | sed 's/\\/\\e/g' | awk -v command="${1:-}" '
    function text(line) { gsub(/-/, "\\-", line); return "\\&" line }
    NR == 1 && command != "" { summary = $0 }
    /^Usage: / {
      if (command == "") print ".SH SYNOPSIS\n" text(substr($0, 8))
      else print ".SS " command "\n" text(substr($0, 8)) "\n.PP\n" text(summary)
      began = 1
      next
    }
    !began || (command != "" && /^(Options:|  -h,--help )/) { next }
    /^$/ { gap = 1; next }
    /^[A-Z][^:]*:$/ { print command == "" ? ".SH " toupper(substr($0, 1, length - 1)) : ".PP\n" text($0); next }
    /^  [^ ]/ {
      has_room = substr($0, 29, 2) == "  " || (substr($0, 30) ~ /^ [A-Z][a-z ]/ && substr($0, 31) !~ /^(Excludes|Needs):/)
      term = has_room ? substr($0, 3, 28) : substr($0, 3)
      sub(/ +$/, "", term)
      print ".TP\n.B " text(term)
      if (has_room) print text(substr($0, 31))
      next
    }
    /^ / { sub(/^ +/, ""); print text($0); next }
    { print (gap ? ".PP\n" : "") text($0); gap = 0 }'
}

help_sections() {
  local command
  to_roff
  for command in $("${program[@]}" --help | sed -nE '/^(Commands|Subcommands):/,/^$/s/^  ([a-z][a-z-]*).*/\1/p'); do
    # One with nothing but --help has said it all in the list.
    if (($("${program[@]}" "$command" --help | grep -c '^  [^ ]') > 1)); then to_roff "$command"; fi
  done
}

version=$("${program[@]}" --version)
sections=$(help_sections)
sed -e "s/@VERSION@/${version##* }/" -e '/^@HELP@$/{r /dev/stdin' -e 'd}' "$template" <<<"$sections"
