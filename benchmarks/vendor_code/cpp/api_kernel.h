// Stand-ins for the Matmul API's module system, around its real M, N and K loops and its real tiling checks.
#pragma once
#include <type_traits>
#include "fault.h"

#define __aicore__
#define ASCENDC_CPU_DEBUG
#define __ASCENDC_INCLUDE_INTERNAL_HEADERS__
#define ASCENDC_ASSERT(condition, otherwise) if (!(condition)) otherwise
#define KERNEL_LOG(level, ...) fail(__VA_ARGS__)
#define MATMUL_USE_MODULE(Name)
#define MATMUL_MODULE(Name) (&current_##Name)

using std::enable_if_t;
using fp8_e8m0_t = uint8_t;
enum class PolicyType { MATMUL_DEFAULT, MATMUL_NBUFFER_33 };
enum class ScheduleType { INNER_PRODUCT, OUTER_PRODUCT };
enum class IterateOrder { ORDER_M, ORDER_N, UNDEF };
enum class LayoutMode { NONE };
enum class BatchMode { NONE, SINGLE_LARGE_THAN_L1 };
constexpr int N_BUFFER_33_FACTOR = 3, MX_K_FACTOR = 32, MX_BASEK_FACTOR = 64, MX_EVEN_FACTOR = 2;
constexpr int ONE_BYTE_BIT_SIZE = 8, HALF_FACTOR = 2, BLOCK_CUBE = 16;
inline int L0ASize_, L0BSize_, L0CSize_;
constexpr int L0AMxSize_ = 4096, L0BMxSize_ = 4096;

// The MDL configuration that our exports ask for, with every other option at its default.
struct Config {
    bool isPartialOutput = false, isA2B2Shared = false, isBiasBatch = true;
    ScheduleType scheduleType = ScheduleType::INNER_PRODUCT;
    IterateOrder iterateOrder = IterateOrder::UNDEF;
    BatchMode batchMode = BatchMode::NONE;
    bool enableSetTail = true;
    uint32_t singleCoreM = 0, singleCoreN = 0, basicM = 0, basicN = 0, stepM = 0, stepN = 0;
};
inline constexpr Config MDL;
using MatmulApiStaticTiling = void;
constexpr Config ToMatmulConfig(Config config) { return config; }
#define PROPERTY(name, value) constexpr bool name(Config) { return value; }
PROPERTY(DoMatmulMDL, true)
PROPERTY(DoMatmulNorm, false)
PROPERTY(DoMatmulSpecialMDL, false)
PROPERTY(DoMatmulIBShareNorm, false)
PROPERTY(IsBasicM, false)
PROPERTY(IsBasicN, false)
PROPERTY(GetMIter, false)
PROPERTY(GetNIter, false)
PROPERTY(IsBasicK, false)
PROPERTY(NoTailK, false)
PROPERTY(IsStaticPaddingEnable, false)
template <const auto&> constexpr bool IsKdimReorderLoad = false;
template <const auto&> constexpr bool NormInitScene = false;
template <const auto&> constexpr bool MdlInitScene = true;

template <int Bits, bool Mx>
struct Operand {
    using T = Operand;
    static constexpr int bits = Bits;
    static constexpr bool mx = Mx;
    static constexpr LayoutMode layout = LayoutMode::NONE;
};
template <class A>
struct Matmul {
    using AType = A;
    using BType = A;
    struct POLICY {
        static constexpr PolicyType POLICY_TYPE = PolicyType::MATMUL_DEFAULT;
    };
};
template <class A> using HasScalePosition = std::bool_constant<A::mx>;
template <class A> constexpr int AuxGetC0Size() { return 256 / A::bits; }
template <class A, class B> constexpr A Ceil(A size, B unit) { return (size + unit - 1) / unit; }

namespace AscendC {
namespace Std = std;
template <class A> constexpr int GetBitSize() { return A::bits; }
namespace Impl {
constexpr int DB_FACTOR = 2;
}
}

struct Fields {
    TCubeTiling data;
    void SetTiling(const TCubeTiling* tiling) { data = *tiling; }
    const Fields& GetTiling() const { return *this; }
#define GETTER(Name, value) int32_t Name() const { return data.value; }
    GETTER(GetSingleCoreK, singleCoreK) GETTER(GetBaseM, baseM) GETTER(GetBaseN, baseN) GETTER(GetBaseK, baseK)
    GETTER(GetStepM, stepM) GETTER(GetStepN, stepN) GETTER(GetStepKa, stepKa) GETTER(GetStepKb, stepKb)
    GETTER(GetDepthA1, depthA1) GETTER(GetDepthB1, depthB1) GETTER(IsBias, isBias)
    GETTER(GetDbL0A, dbL0A) GETTER(GetDbL0B, dbL0B) GETTER(GetDbL0C, dbL0C) GETTER(GetIterateOrder, iterateOrder)
    GETTER(GetShareMode, shareMode) GETTER(GetShareL1Size, shareL1Size) GETTER(GetShareUbSize, shareUbSize)
    GETTER(GetShareL0CSize, shareL0CSize) GETTER(GetMxTypePara, mxTypePara)
    GETTER(GetScaleFactorKa, mxTypePara & 127) GETTER(GetScaleFactorKb, mxTypePara >> 8 & 127)
    GETTER(GetScaleFactorM, mxTypePara >> 16 & 127)
};
template <const auto&> using MatmulTiling = Fields;
inline Fields current_MatmulShapeTiling;
