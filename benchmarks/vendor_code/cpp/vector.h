// Stand-ins for the vector core's queues and instructions. They move no data, but check the bytes that they would.
#pragma once
#include <algorithm>
#include <type_traits>
#include <vector>
#include "fault.h"

// An address in global memory is its tensor's number, from 1, times TENSOR_SPACING, plus an offset.
constexpr int64_t TENSOR_SPACING = 1LL << 40;
enum Tensor { GROUP_INDEX = 7, Y, SCALE, WORKSPACE };
struct Launch {
    uint64_t key;
    uint32_t core, cores;
    int64_t ubBytes, tensorBytes[WORKSPACE + 1];
    std::vector<int64_t> groupIndex;
    std::vector<std::pair<int64_t, int64_t>> written;
};
inline Launch launch;
using GM_ADDR = uint8_t*;

#define __aicore__
#define __gm__
#define __ubuf__
#define __local_mem__
#define __global__
#define TILING_KEY_IS(value) (launch.key == (value))
#define GET_TILING_DATA_WITH_STRUCT(Type, name, address) const Type name = *(const Type*)address
#define IN_RANGE(field, most) REQUIRE(field <= most, #field " is %ld, above its limit of " #most, int64_t(field))

template <class Storage, int Kind>
struct Number {
    Storage unused;
    Number(double = 0) {}
    operator float() const { return 1; }
};
using half = Number<int16_t, 0>;
using bfloat16_t = Number<int16_t, 1>;
using hifloat8_t = Number<int8_t, 0>;
using fp8_e5m2_t = Number<int8_t, 1>;
using fp8_e4m3fn_t = Number<int8_t, 2>;
using fp4x2_e2m1_t = Number<int8_t, 3>;
using fp4x2_e1m2_t = Number<int8_t, 4>;
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3 };
enum pipe_t { PIPE_V, PIPE_ALL, PIPE_MTE2, PIPE_MTE3 };

namespace AscendC {
namespace Std = std;
enum { AIV, g_coreType = AIV, MASK_PLACEHOLDER = 0 };
enum class TPosition { VECIN, VECOUT, VECCALC };
using QuePosition = TPosition;
enum class HardEvent { MTE2_S, MTE2_V, MTE2_MTE3, MTE3_S, MTE3_V, MTE3_MTE2, V_S, V_MTE2, V_MTE3, S_V, S_MTE2, S_MTE3 };
enum class RoundMode { CAST_NONE, CAST_RINT, CAST_ROUND, CAST_TRUNC };
enum class MaskMode { COUNTER };
enum class ReduceOrder { ORDER_ONLY_VALUE };
enum class DataCopyMVType { OUT_TO_UB, UB_TO_OUT };
template <class A, class B> using IsSameType = std::is_same<A, B>;
constexpr uint32_t VECTOR_REG_WIDTH = 256;
constexpr uint32_t GetVecLen() { return VECTOR_REG_WIDTH; }
inline int64_t GetBlockIdx() { return launch.core; }
inline int64_t GetBlockNum() { return launch.cores; }
inline GM_ADDR GetUserWorkspace(GM_ADDR workspace) { return workspace; }
inline float ToFloat(float value) { return value; }
constexpr int32_t CeilDivision(int32_t size, int32_t unit) { return unit ? (size + unit - 1) / unit : 0; }

template <class T>
struct GlobalTensor {
    int64_t address = 0;
    void SetGlobalBuffer(const void* start, int64_t = 0) { address = int64_t(start); }
    GlobalTensor operator[](int64_t index) const { return {address + index * int64_t(sizeof(T))}; }
    template <class U> GlobalTensor<U> ReinterpretCast() const { return {address}; }
    void touch(int64_t offset, int64_t bytes) const
    {
        const int64_t tensor = address / TENSOR_SPACING, end = address % TENSOR_SPACING + offset + bytes;
        const char* names[] = {"a null pointer", "x", "weightScale", "activationScale", "bias", "quantScale", "quantOffset",
                               "groupIndex", "y", "scale", "the workspace"};
        REQUIRE(end <= launch.tensorBytes[tensor], "an access ends at byte %ld of %s, which has %ld", end, names[tensor],
                launch.tensorBytes[tensor]);
    }
    T GetValue(int64_t index) const
    {
        touch(index * sizeof(T), sizeof(T));
        return address / TENSOR_SPACING == GROUP_INDEX ? launch.groupIndex[index] : 1;
    }
    T operator()(int64_t index) const { return GetValue(index); }
};

template <class T>
struct LocalTensor {
    int64_t room = 0;
    LocalTensor operator[](int64_t index) const { return {room - index * int64_t(sizeof(T))}; }
    template <class U> LocalTensor<U> ReinterpretCast() const { return {room}; }
    uint64_t GetPhyAddr(int64_t = 0) const { return 0; }
    void touch(int64_t bytes, const char* by) const { REQUIRE(bytes <= room, "%s touches %ld bytes of %ld in the UB", by, bytes, room); }
    T GetValue(int64_t index) const { return touch((index + 1) * sizeof(T), "GetValue"), T(1); }
    template <class U> void SetValue(int64_t index, U) const { touch((index + 1) * sizeof(T), "SetValue"); }
};

struct Buffer {
    int64_t bytes = 0;
    template <class T> LocalTensor<T> AllocTensor() { return {bytes}; }
    template <class T> LocalTensor<T> DeQue() { return {bytes}; }
    template <class T> LocalTensor<T> Get(int64_t = 0) { return {bytes}; }
    template <class T> void EnQue(const LocalTensor<T>&) {}
    template <class T> void FreeTensor(const LocalTensor<T>&) {}
};
template <TPosition, int> using TQue = Buffer;
template <TPosition = TPosition::VECCALC> using TBuf = Buffer;
struct TPipe {
    int64_t used = 0, spare = 0;
    Buffer* last = nullptr;
    void InitBuffer(Buffer& buffer, int64_t bytes) { InitBuffer(buffer, 1, bytes); }
    void InitBuffer(Buffer& buffer, int copies, int64_t bytes)
    {
        buffer.bytes = (bytes + 31) / 32 * 32;
        used += copies * buffer.bytes;
        REQUIRE(used <= launch.ubBytes, "the kernel allocates %ld bytes of a UB of %ld", used, launch.ubBytes);
        // One kernel runs on past its last buffer, which does no harm while the rest of the UB holds it.
        if (last) {
            last->bytes -= spare;
        }
        last = &buffer, spare = copies == 1 ? launch.ubBytes - used : 0;
        buffer.bytes += spare;
    }
    static int FetchEventID(HardEvent) { return 0; }
};
inline TPipe* GetTPipePtr() { return nullptr; }

template <int64_t Longest>
struct CopyParams {
    int64_t blockCount = 1, blockLen = 0, srcStride = 0, dstStride = 0, reserved = 0;
};
using DataCopyParams = CopyParams<65535>;
using DataCopyExtParams = CopyParams<2097151>;
struct DataCopyPadParams {
    int64_t isPad = 0, leftPadding = 0, rightPadding = 0, paddingValue = 0;
};
template <class> using DataCopyPadExtParams = DataCopyPadParams;
struct LoopModeParams {
    int64_t loop1Size = 1, loop2Size = 1, loop1SrcStride = 0, loop1DstStride = 0, loop2SrcStride = 0, loop2DstStride = 0;
};
inline LoopModeParams loops[2];
inline void SetLoopModePara(const LoopModeParams& loop, DataCopyMVType way) { loops[int(way)] = loop; }
inline void ResetLoopModePara(DataCopyMVType way) { loops[int(way)] = {}; }

// A burst takes whole 32-byte blocks of the UB. Strides count those blocks there, and bytes in global memory.
template <int64_t Longest>
int64_t ub_span(const CopyParams<Longest>& p, int64_t bytes, int64_t stride)
{
    IN_RANGE(p.blockCount, 4095), IN_RANGE(p.blockLen, Longest);
    return p.blockCount * ((bytes + 31) / 32 + stride) * 32 - stride * 32;
}
template <class T, int64_t Longest>
void DataCopyPad(const LocalTensor<T>& to, const GlobalTensor<T>& from, const CopyParams<Longest>& p, const DataCopyPadParams& pad)
{
    const auto& loop = loops[int(DataCopyMVType::OUT_TO_UB)];
    const int64_t padded = p.blockLen + (pad.leftPadding + pad.rightPadding) * sizeof(T);
    to.touch((loop.loop1Size - 1) * loop.loop1DstStride + ub_span(p, padded, p.dstStride), "a load");
    from.touch((loop.loop1Size - 1) * loop.loop1SrcStride, p.blockCount * (p.blockLen + p.srcStride) - p.srcStride);
}
template <class T, int64_t Longest>
void DataCopyPad(const GlobalTensor<T>& to, const LocalTensor<T>& from, const CopyParams<Longest>& p)
{
    const auto& loop = loops[int(DataCopyMVType::UB_TO_OUT)];
    from.touch((loop.loop1Size - 1) * loop.loop1SrcStride + ub_span(p, p.blockLen, p.srcStride), "a store");
    for (int64_t burst = 0; burst < loop.loop1Size * p.blockCount; ++burst) {
        const int64_t offset = burst / p.blockCount * loop.loop1DstStride + burst % p.blockCount * (p.blockLen + p.dstStride);
        to.touch(offset, p.blockLen);
        launch.written.emplace_back(to.address + offset, p.blockLen);
    }
}

template <class T> void touch_elements(const LocalTensor<T>& tensor, int64_t count, const char* by) { tensor.touch(count * sizeof(T), by); }
template <class Scalar> void touch_elements(const Scalar&, int64_t, const char*) {}
struct Repeats {
    int64_t dstBlkStride, src0BlkStride, src1BlkStride, dstRepStride, src0RepStride, src1RepStride;
};
using BinaryRepeatParams = Repeats;
struct CopyRepeatParams {
    int64_t dstStride, srcStride, dstRepeatSize, srcRepeatSize;
};

// The forms that take a count of elements are checked; of those that take a mask, only the repeats are.
#define ELEMENTWISE(Name) \
    template <class = void, class A, class B> void Name(const A& a, const B& b, int64_t count) \
    { touch_elements(a, count, #Name), touch_elements(b, count, #Name); } \
    template <class = void, class A, class B, class C> void Name(const A& a, const B& b, const C& c, int64_t count) \
    { Name(a, b, count), touch_elements(c, count, #Name); } \
    template <class A, class B, class C> void Name(const A&, const B&, const C&, int64_t, int64_t repeats, Repeats) \
    { IN_RANGE(repeats, 255); }
ELEMENTWISE(Abs) ELEMENTWISE(Add) ELEMENTWISE(Adds) ELEMENTWISE(ArithProgression) ELEMENTWISE(Cast) ELEMENTWISE(Div)
ELEMENTWISE(Duplicate) ELEMENTWISE(Exp) ELEMENTWISE(Max) ELEMENTWISE(Maxs) ELEMENTWISE(Mins) ELEMENTWISE(Mul) ELEMENTWISE(Muls)

template <class T>
void ReduceMax(const LocalTensor<T>& to, const LocalTensor<T>& from, const LocalTensor<T>&, int64_t count, bool = false)
{
    touch_elements(to, 1, "ReduceMax"), touch_elements(from, count, "ReduceMax");
}
template <class T, class U>
void Gather(const LocalTensor<T>& to, const LocalTensor<T>&, const LocalTensor<U>& offsets, int64_t, int64_t count)
{
    touch_elements(to, count, "Gather"), touch_elements(offsets, count, "Gather");
}
template <class T>
void Brcb(const LocalTensor<T>& to, const LocalTensor<T>& from, int64_t repeats, Repeats)
{
    // The kernel keeps the source behind the destination, in the same buffer.
    REQUIRE(repeats * 256 <= to.room - from.room, "Brcb overwrites the scales that it reads");
}
inline int64_t maskCount;
template <class, MaskMode> void SetVectorMask(int64_t count) { maskCount = count; }
template <class T, bool>
void Copy(const LocalTensor<T>& to, const LocalTensor<T>&, int64_t, int64_t repeats, CopyRepeatParams p)
{
    IN_RANGE(repeats, 255), IN_RANGE(p.dstRepeatSize, 4095), IN_RANGE(p.srcRepeatSize, 4095);
    to.touch((repeats - 1) * p.dstRepeatSize * 32 + maskCount * sizeof(T), "Copy");
}

#define UNCHECKED(Name) template <auto..., class... Arguments> int Name(Arguments...) { return 0; }
UNCHECKED(PipeBarrier) UNCHECKED(SetFlag) UNCHECKED(WaitFlag) UNCHECKED(SetDeqScale) UNCHECKED(SetMaskCount) UNCHECKED(SetMaskNorm)
UNCHECKED(ResetMask) UNCHECKED(WholeReduceMax) UNCHECKED(GetCtrlSpr) UNCHECKED(SetCtrlSpr) UNCHECKED(VF_CALL)
}
