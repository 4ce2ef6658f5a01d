cmake_minimum_required(VERSION 3.16)
find_package(ASC REQUIRED)
project(rmsnorm LANGUAGES ASC CXX)

add_executable(demo rmsnorm.asc)
target_compile_options(demo PRIVATE $<$<COMPILE_LANGUAGE:ASC>:--npu-arch=${CMAKE_ASC_ARCHITECTURES}>)
