// catlass's own architectures, dispatch policies and shapes, and stand-ins for the copies that BlockMmadTla names.
#pragma once
#include <cstddef>
#include <cstdint>
#include <type_traits>

#define __aicore__
#define __forceinline__ inline
struct half { uint16_t bits; };
struct bfloat16_t { uint16_t bits; };
struct Nibble {};
namespace AscendC {
enum class TPosition { GM, A1, A2, B2, CO1, C2, VECCALC };
}

#include "catlass/gemm/dispatch_policy.hpp"
#include "tla/int_tuple.hpp"

namespace tla {
template <class... Sizes> using Shape = tuple<Sizes...>;
namespace detail {
template <class> using isRowMajor = std::true_type;
template <class, class> using iszN = std::false_type;
}
}

namespace Catlass {
template <class T> using SizeOfBits = std::integral_constant<int, std::is_same_v<T, Nibble> ? 4 : 8 * sizeof(T)>;
namespace layout {
struct nZ;
struct zN;
}
namespace Gemm::helper {
template <class T, bool> struct GetL0Element { using Element = T; };
}
namespace Gemm::Block {
template <class, class, class, class, class, class, class, class, class> struct BlockMmadTla;
}
}

// `Answer` makes each answer's block a type of its own, since a failed instantiation is reported only once.
template <bool Bias, int Answer>
struct Copies {
    static constexpr bool HAS_BIAS = Bias;
    using ElementAccumulator = float;
    using ElementMxScaleA = uint8_t;
    using ElementMxScaleB = uint8_t;
    typedef void LayoutA, LayoutB, LayoutC, CopyL1ToL0A, CopyL1ToL0B, CopyL1ToBT, L1AAlignHelper, L1BAlignHelper;
    typedef void LayoutTagL1A, LayoutTagL1B, LayoutTagL0A, LayoutTagL0B, LayoutTagL1MxScaleA, LayoutTagL1MxScaleB;
};

template <class Policy, class L1, class L0, class Input, class Output, bool Bias, int Answer>
using Block = Catlass::Gemm::Block::BlockMmadTla<Policy, L1, L0, Input, Input, Output, float, Copies<Bias, Answer>, void>;

using namespace Catlass;
using namespace tla;
