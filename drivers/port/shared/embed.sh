#!/bin/sh
# Prints C++ that defines ipoib::divert_object() as the bytes of a file.
set -eu
bytes=$(od -An -v -tu1 "$1")
cat <<END
#include "port/shared/xdp_program.hpp"
ipoib::Bytes ipoib::divert_object() {
  alignas(8) static constexpr std::array<uint8_t, $(wc -c <"$1")> bytes{
$(echo "$bytes" | sed -E 's/[0-9]+/&,/g')
  };
  return bytes;
}
END
