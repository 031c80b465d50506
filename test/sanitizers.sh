# shellcheck shell=bash
# A sanitizer's report goes to a file, since a test may hide a program's output or expect it to fail.

# sanitizer_settings FOLDER: for `env`, one a line.
sanitizer_settings() { printf '%s\n' {ASAN,UBSAN}_OPTIONS="log_path='$1/sanitizer':print_stacktrace=1"; }

# has_no_reports FOLDER: or else prints them.
has_no_reports() { ! find "$1" -maxdepth 1 -name 'sanitizer.*' -exec cat {} + | grep ''; }
