// Stand-ins for the graph engine's tiling context, its log and its registry of tiling classes.
#pragma once
#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <sstream>
#include <vector>
#include "host.h"

namespace AscendC {}
namespace ge {
enum DataType {
    DT_FLOAT = 0, DT_FLOAT16 = 1, DT_INT8 = 2, DT_INT32 = 3, DT_INT64 = 9, DT_BF16 = 27, DT_HIFLOAT8 = 34,
    DT_FLOAT8_E5M2 = 35, DT_FLOAT8_E4M3FN = 36, DT_FLOAT4_E2M1 = 40, DT_FLOAT4_E1M2 = 41,
    DT_INT16 = 6, DT_UINT16 = 7, DT_UINT32 = 8, DT_UINT64 = 10, DT_DOUBLE = 11
};
using graphStatus = uint32_t;
constexpr graphStatus GRAPH_SUCCESS = 0, GRAPH_FAILED = 1, GRAPH_PARAM_INVALID = 2;
struct TypeUtils {
    static std::string DataTypeToSerialString(DataType type) { return std::to_string(type); }
};
}

namespace gert {
struct Shape {
    std::vector<int64_t> sizes;
    ge::DataType type;
    Shape(std::vector<int64_t> sizes = {}, ge::DataType type = {}) : sizes(sizes), type(type) {}
    Shape(std::initializer_list<int64_t> sizes) : sizes(sizes) {}
    bool IsScalar() const { return sizes.empty(); }
    size_t GetDimNum() const { return sizes.size(); }
    int64_t GetDim(size_t axis) const { return axis < sizes.size() ? sizes[axis] : 0; }
    int64_t operator[](size_t axis) const { return GetDim(axis); }
    bool operator!=(const Shape& other) const { return sizes != other.sizes; }
    int64_t GetShapeSize() const
    {
        int64_t count = 1;
        for (int64_t size : sizes) {
            count *= size;
        }
        return count;
    }
    const Shape& GetStorageShape() const { return *this; }
    const Shape& GetOriginShape() const { return *this; }
    ge::DataType GetDataType() const { return type; }
};
using StorageShape = Shape;
using CompileTimeTensorDesc = Shape;

struct RuntimeAttrs {
    bool activateLeft;
    char quantMode[16], roundMode[16];
    int dstType, activateDim, swigluMode;
    float clampLimit = 7, gluAlpha = 1.702, gluBias = 1;
    template <class T>
    const T* GetAttrPointer(size_t index) const
    {
        const void* values[] = {
            &activateLeft, quantMode, &dstType, roundMode, &activateDim, &swigluMode, &clampLimit, &gluAlpha, &gluBias};
        return static_cast<const T*>(values[index]);
    }
    const bool* GetBool(size_t index) const { return GetAttrPointer<bool>(index); }
    const char* GetStr(size_t index) const { return GetAttrPointer<char>(index); }
};

struct TilingContext {
    fe::PlatFormInfos chip;
    Shape tensors[9];  // Seven inputs and two outputs. One that is absent has no axes.
    RuntimeAttrs attributes;
    alignas(8) char data[1024];
    uint64_t key;
    uint32_t blocks;
    size_t workspaceBytes;

    const Shape* GetInputShape(size_t index) const { return tensors[index].sizes.empty() ? nullptr : &tensors[index]; }
    const Shape* GetInputDesc(size_t index) const { return GetInputShape(index); }
    const Shape* GetOptionalInputShape(size_t index) const { return GetInputShape(index); }
    const Shape* GetOptionalInputDesc(size_t index) const { return GetInputShape(index); }
    const Shape* GetOutputShape(size_t index) const { return GetInputShape(7 + index); }
    const Shape* GetOutputDesc(size_t index) const { return GetOutputShape(index); }
    const RuntimeAttrs* GetAttrs() const { return &attributes; }
    const char* GetNodeName() const { return ""; }
    fe::PlatFormInfos* GetPlatformInfo() { return &chip; }
    template <class T = void> const T* GetCompileInfo() const { return nullptr; }
    template <class T> T* GetCompiledInfo() const { return nullptr; }
    TilingContext* GetRawTilingData() { return this; }
    void* GetData() { return data; }
    size_t GetCapacity() const { return sizeof data; }
    void SetDataSize(size_t) {}
    void SetTilingKey(uint64_t value) { key = value; }
    void SetBlockDim(uint32_t value) { blocks = value; }
    size_t* GetWorkspaceSizes(size_t) { return &workspaceBytes; }
};
using TilingParseContext = TilingContext;
}

inline std::map<int, std::function<ge::graphStatus(gert::TilingContext*)>> tilers;
inline std::string refusal;

namespace Ops::Base {
template <class T> T CeilDiv(T size, T unit) { return unit ? (size + unit - 1) / unit : size; }
inline std::string ToString(const gert::Shape&) { return ""; }
}
namespace Ops::NN::OpTiling {
inline bool IsRegbaseSocVersion(const gert::TilingContext* context) { return context->chip.is950; }
}
namespace Ops::NN::Optiling {
struct TilingRegistry {
    static TilingRegistry GetInstance() { return {}; }
    ge::graphStatus DoTilingImpl(gert::TilingContext* context)
    {
        for (auto& [priority, tiler] : tilers) {
            if (auto status = tiler(context); status != ge::GRAPH_PARAM_INVALID) {
                return status;
            }
        }
        return ge::GRAPH_FAILED;
    }
};
}
#define REGISTER_TILING_TEMPLATE(op, Tiler, priority) \
    static auto registered##priority = tilers[priority] = [](auto* context) { return Tiler(context).DoTiling(); }

#define OP_LOGD(...)
#define OP_LOGI(...)
#define OP_LOGE(node, ...) (refusal = refusal.empty() ? #__VA_ARGS__ : refusal)
#define OP_CHECK_IF(condition, log, action) do { if (condition) { log; action; } } while (0)
#define OP_CHECK_NULL_WITH_CONTEXT(context, pointer) OP_CHECK_IF(!(pointer), OP_LOGE(, no pointer), return ge::GRAPH_FAILED)
