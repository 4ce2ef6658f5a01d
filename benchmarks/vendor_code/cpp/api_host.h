// What the Matmul API's host tiling needs besides host.h: a silent log, and the kernel's copy of TCubeTiling.
#pragma once
#include "host.h"

#define IMPL_HOST_LOG_H
#define TILING_LOG_ERROR(...)
#define TILING_LOG_WARNING(...)
#define TILING_LOG_INFO(...)
#define TILING_LOG_DEBUG(...)
#define ASCENDC_HOST_ASSERT(condition, otherwise, ...) if (!(condition)) { otherwise; }

#include "adv_api/matmul/matmul_tilingdata.h"
namespace AscendC::tiling {
struct TCubeTiling : optiling::TCubeTiling {};
}
using optiling::TCubeTiling;
