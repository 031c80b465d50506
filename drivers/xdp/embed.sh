#!/bin/sh
# Prints C++ that defines ipoib::divert_object() as the bytes of a file.
set -eu
bytes=$(od -An -v -tu1 "$1")
cat <<END
#include "xdp/xdp_program.hpp"
namespace {
alignas(8) constexpr std::array<uint8_t, $(wc -c <"$1")> divert_object_bytes{
$(echo "$bytes" | sed -E 's/[0-9]+/&,/g')
};
}
ipoib::Bytes ipoib::divert_object() { return divert_object_bytes; }
END
