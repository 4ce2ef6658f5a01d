// Calls an exported GetTunedTiling on the vendor's tiler, and follows the vendor's loops over the result.
using Tiler = matmul_tiling::MultiCoreMatmulTiling;
extern bool (*const exports[])(Tiler&, TCubeTiling&);

// The scheduler loads the chunk in which an outer step starts, and reads every inner step from that chunk. It
// frees the chunk when the loop's next chunk number differs, unless one chunk covers all of K.
void check_chunk(const char* side, int at, int length, int start, int span, int loaded, int number, bool whole)
{
    const int first = start / span * span;
    REQUIRE(at + length <= first + loaded, "the K loop reads elements %d to %d of a chunk of %d of %s", at - first,
            at - first + length - 1, loaded, side);
    REQUIRE(whole || number == start / span, "the K loop takes chunk %d of %s for chunk %d", start / span, side, number);
}

// The blocks of a whole slab and of the edge slab must cover them exactly, even where a block is the larger.
template <class Loop>
void check_side(const char* side, int length, int slab, int block)
{
    for (const int size : {slab, (length - 1) % slab + 1}) {
        Loop loop;
        int covered = 0;
        loop.Init(size);
        loop.OuterStart();
        do {
            loop.InnerStart();
            do {
                REQUIRE(loop.GetBaseShape() <= block && loop.GetBaseShape() == loop.GetTileShape(),
                        "the %s loop reads %d of a copy of %d", side, loop.GetBaseShape(), loop.GetTileShape());
                covered += loop.GetBaseShape();
            } while (loop.InnerNext());
        } while (loop.OuterNext());
        REQUIRE(covered == size, "the %s loop covers %d of %d elements", side, covered, size);
    }
}

template <int Bits, bool Mx>
void check_kernel(const TCubeTiling& t)
{
    using A = Operand<Bits, Mx>;
    AscendC::Impl::Detail::MatmulShapeTiling<Matmul<A>, MDL> checker;
    checker.SetTiling(&t);
    checker.template CheckTiling<A, float>();

    current_MatmulShapeTiling.SetTiling(&t);
    check_side<AscendC::Impl::Detail::MLoopMDLBase<Matmul<A>, A, MDL>>("M", t.M, t.singleCoreM, t.baseM);
    check_side<AscendC::Impl::Detail::NLoopMDLBase<Matmul<A>, A, MDL>>("N", t.N, t.singleCoreN, t.baseN);
    AscendC::Impl::Detail::KLoop<Matmul<A>, A, A, MDL> loop;
    const int spanA = t.stepKa * t.baseK, spanB = t.stepKb * t.baseK;
    int covered = 0;
    loop.Init(t.singleCoreK);
    loop.OuterStart();
    do {
        loop.InnerStart();
        do {
            const int at = loop.GetInnerIdx() * t.baseK, length = loop.GetBaseShape();
            const int start = loop.GetInnerStartIdx() * t.baseK;
            check_chunk("A", at, length, start, spanA, loop.GetTileShapeA(), loop.GetOuterKaIdx(), loop.IsAKL1FullLoad());
            check_chunk("B", at, length, start, spanB, loop.GetTileShapeB(), loop.GetOuterKbIdx(), loop.IsBKL1FullLoad());
            if constexpr (Mx) {
                check_chunk("A's scales", at, length, start, spanA * loop.GetScaleFactorKa(), 32 * loop.GetTileShapeScaleKa(),
                            loop.GetOuterScaleKaIdx(), loop.IsScaleAKL1FullLoad());
                check_chunk("B's scales", at, length, start, spanB * loop.GetScaleFactorKb(), 32 * loop.GetTileShapeScaleKb(),
                            loop.GetOuterScaleKbIdx(), loop.IsScaleBKL1FullLoad());
            }
            REQUIRE(at == covered, "the K loop goes on at element %d after %d", at, covered);
            covered += length;
        } while (loop.InnerNext());
    } while (loop.OuterNext());
    REQUIRE(covered == t.Ka, "the K loop covers %d of %d elements", covered, t.Ka);
}

void check_space(const TCubeTiling& t, const fe::PlatFormInfos& chip, int bits, bool mx)
{
    const int slabs = Ceil(t.M, t.singleCoreM) * Ceil(t.N, t.singleCoreN);
    REQUIRE(slabs == t.usedCoreNum && slabs <= chip.cubeCores, "%d cores for %d slabs", t.usedCoreNum, slabs);
    const int a = t.depthA1 * t.baseM * t.baseK, b = t.depthB1 * t.baseN * t.baseK;
    const int data = (a + b) * bits / 8;
    const int scales = mx * (a * (t.mxTypePara & 127) + b * (t.mxTypePara >> 8 & 127)) / 32;
    const int l1 = data + scales + t.isBias * 4 * t.baseN, room = chip.bytes[int(platform_ascendc::CoreMemType::L1)];
    REQUIRE(l1 <= room && t.shareL1Size <= room, "L1 needs %d bytes, and shareL1Size is %d", l1, t.shareL1Size);
    REQUIRE(data <= t.shareL1Size, "shareL1Size is %d, but A and B take %d bytes", t.shareL1Size, data);
    REQUIRE(4 * t.baseM * t.baseN <= t.shareL0CSize, "shareL0CSize is %d, less than a block", t.shareL0CSize);
}

int main()
{
    return check_each([](std::istream& values) {
        using namespace matmul_tiling;
        fe::PlatFormInfos chip;
        int place, bits, input, output, bias;
        bool mx, transposedA, transposedB, nz;
        values >> place >> chip >> bits >> mx >> input >> output >> bias >> transposedA >> transposedB >> nz;
        L0ASize_ = chip.bytes[0], L0BSize_ = chip.bytes[1], L0CSize_ = chip.bytes[2];

        Tiler tiler{platform_ascendc::PlatformAscendC(&chip)};
        tiler.SetAType(TPosition::GM, CubeFormat::ND, DataType(input), transposedA);
        tiler.SetBType(TPosition::GM, nz ? CubeFormat::NZ : CubeFormat::ND, DataType(input), transposedB);
        tiler.SetCType(TPosition::GM, CubeFormat::ND, DataType(output));
        tiler.SetBiasType(TPosition::GM, CubeFormat::ND, DataType(bias));
        if (mx) {
            tiler.SetScaleAType(TPosition::GM, CubeFormat::ND, transposedA);
            tiler.SetScaleBType(TPosition::GM, CubeFormat::ND, transposedB);
            tiler.SetMadType(MatrixMadType::MXMODE);
        }
        TCubeTiling tiling;
        REQUIRE(exports[place](tiler, tiling), "GetTunedTiling returns false");
        (bits == 4 ? check_kernel<4, true> : mx ? check_kernel<8, true> : bits == 8 ? check_kernel<8, false>
            : bits == 16 ? check_kernel<16, false> : check_kernel<32, false>)(tiling);
        check_space(tiling, chip, bits, mx);
    });
}
