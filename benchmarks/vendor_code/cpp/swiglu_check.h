// Runs the operator's host tiling, overrides it with an exported SetTunedTiling, and runs the kernel on each core.
using Kernel = void(GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR);
extern Kernel* const kernels[];
extern void (*const exports[])(gert::TilingContext&);

// CANN keeps the start of a workspace for itself.
constexpr int64_t SYSTEM_WORKSPACE_BYTES = 16 << 20;

void require_written_once(Tensor tensor, const char* name, int64_t bytes)
{
    int64_t end = 0;
    for (auto [address, length] : launch.written) {
        if (address / TENSOR_SPACING == tensor) {
            REQUIRE(address % TENSOR_SPACING == end, "a store to %s starts at byte %ld, after one that ends at %ld", name,
                    address % TENSOR_SPACING, end);
            end += length;
        }
    }
    REQUIRE(end == bytes, "the kernel writes %ld of %ld bytes of %s", end, bytes, name);
}

void run(Kernel* kernel, gert::TilingContext& context, int64_t rows)
{
    launch.key = context.key, launch.cores = context.blocks, launch.written.clear();
    launch.tensorBytes[WORKSPACE] = std::max<int64_t>(0, context.workspaceBytes - SYSTEM_WORKSPACE_BYTES);
    REQUIRE(launch.cores <= context.chip.vectorCores, "%d blocks are launched", launch.cores);
    AscendC::loops[0] = AscendC::loops[1] = {};
    auto at = [](int tensor) { return GM_ADDR(launch.tensorBytes[tensor] || tensor == WORKSPACE ? tensor * TENSOR_SPACING : 0); };
    for (launch.core = 0; launch.core < launch.cores; ++launch.core) {
        kernel(at(1), at(2), at(3), at(4), at(5), at(6), at(GROUP_INDEX), at(Y), at(SCALE), at(WORKSPACE), GM_ADDR(context.data));
    }
    std::sort(launch.written.begin(), launch.written.end());
    require_written_once(Y, "y", launch.tensorBytes[Y] / (launch.tensorBytes[SCALE] / 4) * rows);
    if (context.attributes.quantMode == std::string("dynamic")) {
        require_written_once(SCALE, "scale", 4 * rows);
    }
}

void read_case(std::istream& values, gert::TilingContext& context)
{
    auto& a = context.attributes;
    values >> context.chip >> a.activateLeft >> a.quantMode >> a.dstType >> a.roundMode >> a.activateDim >> a.swigluMode;
    launch.ubBytes = context.chip.bytes[int(platform_ascendc::CoreMemType::UB)];
    for (int tensor = 1; tensor <= SCALE; ++tensor) {
        auto& shape = context.tensors[tensor - 1];
        int type, bits, rank;
        values >> type >> bits >> rank;
        shape = {std::vector<int64_t>(rank), ge::DataType(type)};
        for (auto& size : shape.sizes) {
            values >> size;
        }
        launch.tensorBytes[tensor] = rank ? shape.GetShapeSize() * bits / 8 : 0;
    }
    launch.groupIndex.clear();
    for (int64_t count; values >> count;) {
        launch.groupIndex.push_back(count);
    }
}

int main()
{
    return check_each([](std::istream& values) {
        int place, kernel;
        int64_t rows;
        gert::TilingContext context{};
        values >> place >> kernel >> rows;
        read_case(values, context);
        refusal.clear();
        const auto status = Ops::NN::Optiling::TilingRegistry().DoTilingImpl(&context);
        REQUIRE(status == ge::GRAPH_SUCCESS, "the host tiling refuses the problem: %.200s", refusal.c_str());
        auto tuned = context;
        exports[place](tuned);
        try {
            run(kernels[kernel], tuned, rows);
        } catch (Fault& fault) {
            try {
                run(kernels[kernel], context, rows);
            } catch (const Fault&) {
                fault.message += " (the vendor's own tiling has a fault too)";
            }
            throw;
        }
    });
}
