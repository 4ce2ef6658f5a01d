// Stand-ins for the parts of CANN's host libraries that any tiling code uses.
#pragma once
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>

namespace fe {
struct PlatFormInfos {
    bool is950;
    uint32_t cubeCores, vectorCores;
    uint64_t bytes[6];  // By CoreMemType.
};
}

namespace platform_ascendc {
enum class CoreMemType { L0_A, L0_B, L0_C, L1, UB, BT };
enum class SocVersion { ASCEND910, ASCEND910B, ASCEND310P, ASCEND310B, ASCEND950, ASCEND350 };
struct PlatformAscendC {
    explicit PlatformAscendC(fe::PlatFormInfos* chip) : chip(chip) {}
    SocVersion GetSocVersion() const { return chip->is950 ? SocVersion::ASCEND950 : SocVersion::ASCEND910B; }
    uint32_t GetCoreNumAiv() const { return chip->vectorCores; }
    void GetCoreMemSize(CoreMemType type, uint64_t& size) const { size = chip->bytes[int(type)]; }
    fe::PlatFormInfos* chip;
};
}

template <class Stream>
Stream& operator>>(Stream& values, fe::PlatFormInfos& chip)
{
    values >> chip.is950 >> chip.cubeCores >> chip.vectorCores;
    for (auto& size : chip.bytes) {
        values >> size;
    }
    return values;
}

#define BEGIN_TILING_DATA_DEF(Name) \
    struct Name { \
        size_t GetDataSize() const { return sizeof *this; } \
        void SaveToBuffer(void* buffer, size_t) const { memcpy(buffer, this, sizeof *this); }
#define TILING_DATA_FIELD_DEF(Type, name) \
    Type name{}; \
    void set_##name(Type value) { name = value; } \
    Type get_##name() const { return name; }
#define END_TILING_DATA_DEF }
#define REGISTER_TILING_DATA_CLASS(...)

using errno_t = int;
constexpr errno_t EOK = 0;
inline errno_t memcpy_s(void* to, size_t, const void* from, size_t size) { return memcpy(to, from, size), EOK; }
