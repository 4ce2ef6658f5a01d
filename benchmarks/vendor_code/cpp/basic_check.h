// Runs a sample's kernel on each core in turn, and checks that together they compute the whole product.
uint8_t* tensor(int number, int64_t bytes)
{
    launch.tensorBytes[number] = bytes;
    return (uint8_t*)(number * TENSOR_SPACING);
}

int main()
{
    return check_each([](std::istream& values) {
        values >> M >> K >> N >> baseM >> baseK >> baseN >> singleCoreM >> singleCoreK >> singleCoreN;
        values >> stepKa >> stepKb >> scaleFactorKa >> scaleFactorKb >> numBlocks;
        launch = {};
        const int64_t m = M, n = N, row = MX ? K / 2 : K * 2, scaleRow = (K + 63) / 64 * 2;
        uint8_t *a = tensor(1, m * row), *b = tensor(2, n * row), *c = tensor(3, m * n * 2);
        for (; launch.core < numBlocks; ++launch.core) {
#if MX
            mmadmx_custom(a, b, tensor(4, m * scaleRow), tensor(5, n * scaleRow), c);
#else
            mmad_custom(a, b, c);
#endif
            REQUIRE(!memchr(launch.events, true, sizeof launch.events), "an event is still set when the kernel ends");
        }
        REQUIRE(launch.written == m * n * K, "the output holds %ld of %ld products", launch.written, m * n * K);
    });
}
