// 16-bit floats as float32, in plain C that vectorises on any level.
#pragma once

#include "loops.h"

enum { REBIAS = (127 - 15) << 23 };

INLINE float32 from_bfloat16(bfloat16 x) { return float32_of_bits((uint32)x << 16); }

INLINE float32 from_float16(float16 x) {
    int32 size = x & 0x7FFF;
    uint32 normal = ((uint32)size << 13) + (size >= 0x7C00 ? 2 * REBIAS : REBIAS);
    uint32 subnormal = bits_of_float32((float32)size * 0x1p-24f);
    return float32_of_bits((size < 0x400 ? subnormal : normal) | (uint32)(x & 0x8000) << 16);
}
