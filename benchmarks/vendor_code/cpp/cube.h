// Stand-ins for the Cube instructions of the vendor's samples. They move no data: each checks the addresses that
// it would touch, the documented range of its fields, and the events and barriers around it.
#pragma once
#include <algorithm>
#include <cstring>
#include "fault.h"

#define __aicore__
#define __gm__
#define __global__
#define __cube__

using half = uint16_t;
using bfloat16_t = uint16_t;
using fp8_e8m0_t = uint8_t;
struct fp4x2_e1m2_t {};
enum { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3 };
enum pipe_t { PIPE_M, PIPE_ALL };
enum QuantMode_t { F322F16, F322BF16 };

template <class T> constexpr int64_t bits = 8 * sizeof(T);
template <> constexpr int64_t bits<fp4x2_e1m2_t> = 4;

// An address in global memory is its tensor's number, from 1, times TENSOR_SPACING, plus an offset.
constexpr int64_t TENSOR_SPACING = 1LL << 40;
struct Launch {
    int64_t tensorBytes[6], written, multiplied;
    uint32_t core;
    bool events[6][4], racing;
} launch;

#define IN_RANGE(field, most) REQUIRE(field <= most, #field " is %ld, above its limit of " #most, int64_t(field))

inline void touch_global(int64_t address, int64_t bytes)
{
    const int64_t end = address % TENSOR_SPACING + bytes, size = launch.tensorBytes[address / TENSOR_SPACING];
    REQUIRE(end <= size, "a copy ends at byte %ld of a tensor of %ld", end, size);
}

namespace AscendC {
enum TPosition { A1, B1, A2, B2, CO1 };
enum HardEvent { MTE1_MTE2, MTE2_MTE1, M_MTE1, MTE1_M, M_FIX, FIX_M };
enum CO2Layout { ROW_MAJOR };

inline void InitSocState() {}
inline uint32_t GetBlockIdx() { return launch.core; }
template <pipe_t> void PipeBarrier() { launch.racing = false; }
template <HardEvent Event> void SetFlag(int id)
{
    REQUIRE(!launch.events[Event][id], "event %d of kind %d is set twice", id, Event);
    launch.events[Event][id] = true;
}
template <HardEvent Event> void WaitFlag(int id)
{
    REQUIRE(launch.events[Event][id], "the kernel hangs on event %d of kind %d", id, Event);
    launch.events[Event][id] = false;
}

template <class T>
struct GlobalTensor {
    int64_t address;
    void SetGlobalBuffer(const void* start, int64_t = 0) { address = int64_t(start); }
    T* GetPhyAddr() const { return (T*)address; }
    GlobalTensor operator[](uint64_t index) const { return {address + int64_t(index) * bits<T> / 8}; }
};

// The samples size their FP4 tensors in bytes in L1 and in elements in L0.
template <class T>
struct LocalTensor {
    int64_t room;
    LocalTensor(int64_t room) : room(room) {}
    LocalTensor(TPosition position, int64_t start, int64_t size) : room(size * (position <= B1 ? 8 * sizeof(T) : bits<T>) / 8)
    {
        const int64_t kib[] = {256, 512, 64, 64, __NPU_ARCH__ == 3510 ? 256 : 128};
        REQUIRE(start + room <= kib[position] * 1024, "buffer %d is used up to byte %ld", position, start + room);
    }
    LocalTensor operator[](int64_t index) const { return room - index * bits<T> / 8; }
    template <class U> LocalTensor<U> ReinterpretCast() const { return room; }
    void touch(int64_t bytes) const { REQUIRE(bytes <= room, "an instruction touches %ld bytes of %ld", bytes, room); }
};

struct Nd2NzParams {
    int64_t ndNum, nValue, dValue, srcNdMatrixStride, srcDValue, dstNzC0Stride, dstNzNStride, dstNzMatrixStride;
};
struct Dn2NzParams : Nd2NzParams {
    int64_t dnNum, srcDnMatrixStride;
};
template <class T>
void copy_to_nz(const LocalTensor<T>& to, const Nd2NzParams& p)
{
    IN_RANGE(p.nValue, 16384), IN_RANGE(p.dValue, 65535), IN_RANGE(p.dstNzC0Stride, 16384);
    to.touch(((p.dValue * sizeof(T) - 1) / 32 * p.dstNzC0Stride + p.nValue) * 32);
}
template <class T>
void DataCopy(const LocalTensor<T>& to, const GlobalTensor<T>& from, const Nd2NzParams& p)
{
    if (__NPU_ARCH__ == 2201) {
        IN_RANGE(p.srcDValue, 65535);
    }
    touch_global(from.address, ((p.nValue - 1) * p.srcDValue + p.dValue) * sizeof(T));
    copy_to_nz(to, p);
}
template <class T>
void DataCopy(const LocalTensor<T>& to, const GlobalTensor<T>& from, const Dn2NzParams& p)
{
    touch_global(from.address, ((p.dValue - 1) * p.srcDValue + p.nValue) * sizeof(T));
    copy_to_nz(to, p);
}

struct LoadData2DParams {
    int64_t repeatTimes, srcStride, dstGap, ifTranspose;
};
struct LoadData2DParamsV2 {
    int64_t mStartPosition, kStartPosition, mStep, kStep, srcStride, dstStride, sid, ifTranspose;
};
struct LoadData2DMxParams {
    int64_t xStartPosition, yStartPosition, xStep, yStep, srcStride, dstStride;
};
template <class>
struct LoadData3DParamsV2 {
    int64_t l1H, l1W, channelSize, kExtension, mExtension, mStartPt, kStartPt, strideW, strideH, filterW, filterH,
        dilationFilterW, dilationFilterH, filterSizeW, filterSizeH, enTranspose, fMatrixCtrl;
};
constexpr int FRACTAL_BYTES = 512;
template <class T>
void LoadData(const LocalTensor<T>& to, const LocalTensor<T>& from, const LoadData2DParams& p)
{
    IN_RANGE(p.repeatTimes, 255);
    from.touch(p.repeatTimes * FRACTAL_BYTES), to.touch(p.repeatTimes * FRACTAL_BYTES);
}
template <class T>
void LoadData(const LocalTensor<T>& to, const LocalTensor<T>& from, const LoadData3DParamsV2<T>& p)
{
    from.touch(p.l1H * p.l1W * p.channelSize * sizeof(T)), to.touch(p.mExtension * p.kExtension * sizeof(T));
}
template <class T>
void LoadData(const LocalTensor<T>& to, const LocalTensor<T>& from, const LoadData2DParamsV2& p)
{
    IN_RANGE(p.mStep, 255), IN_RANGE(p.kStep, 255);
    from.touch(((p.kStep - 1) * p.srcStride + p.mStep) * FRACTAL_BYTES);
    to.touch(((p.kStep - 1) * p.dstStride + p.mStep) * FRACTAL_BYTES);
}
template <class T>
void LoadData(const LocalTensor<T>& to, const LocalTensor<T>& from, const LocalTensor<fp8_e8m0_t>& scales,
              const LoadData2DParamsV2& p, const LoadData2DMxParams& mx)
{
    LoadData(to, from, p);
    IN_RANGE(mx.xStep, 255), IN_RANGE(mx.yStep, 255);
    scales.touch(((mx.xStep - 1) * mx.srcStride + mx.yStep) * 32);
}

struct MmadParams {
    int64_t m, n, k, cmatrixInitVal, unitFlag = 0, disableGemv = false;
};
template <class T>
void Mmad(const LocalTensor<float>& c, const LocalTensor<T>& a, const LocalTensor<T>& b, const MmadParams& p)
{
    IN_RANGE(p.m, 4095), IN_RANGE(p.n, 4095), IN_RANGE(p.k, 4095);
    REQUIRE(p.m > 1 || p.disableGemv, "an Mmad of one row runs in GEMV mode");
    REQUIRE(p.cmatrixInitVal || !launch.racing, "two Mmads of %ld x %ld race, with no PipeBarrier between them", p.m, p.n);
    launch.racing = (p.m / 16) * (p.n / 16) < 10;
    a.touch(p.m * p.k * bits<T> / 8), b.touch(p.n * p.k * bits<T> / 8), c.touch(p.m * p.n * 4);
    launch.multiplied = p.k + (p.cmatrixInitVal ? 0 : launch.multiplied);
}
#define MmadMx Mmad

struct FixpipeParamsV220 {
    int64_t nSize, mSize, srcStride, dstStride, quantPre, ndNum, srcNdStride, dstNdStride, unitFlag;
};
template <CO2Layout> using FixpipeParamsArch3510 = FixpipeParamsV220;
inline void Fixpipe(const GlobalTensor<half>& to, const LocalTensor<float>& from, const FixpipeParamsV220& p)
{
    IN_RANGE(p.nSize, 4095), IN_RANGE(p.mSize, 8192);
    from.touch(((p.nSize - 1) / 16 * p.srcStride + p.mSize) * 64);
    touch_global(to.address, ((p.mSize - 1) * p.dstStride + p.nSize) * 2);
    launch.written += p.mSize * p.nSize * launch.multiplied;
}
}
