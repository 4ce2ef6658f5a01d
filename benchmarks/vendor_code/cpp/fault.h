// How a checking program reports the faults that it finds.
#pragma once
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <sstream>
#include <string>

struct Fault {
    std::string message;
};

template <class... Values>
[[noreturn]] void fail(const char* format, Values... values)
{
    char message[400];
    snprintf(message, sizeof message, format, values...);
    throw Fault{message};
}

#define REQUIRE(condition, ...) ((condition) ? void() : fail(__VA_ARGS__))

// Each line of the input is an answer's number and then its case. Each gets a line of output: the number, a tab
// and the answer's first fault, if it has one.
template <class Check>
int check_each(Check check)
{
    for (std::string line; std::getline(std::cin, line);) {
        std::istringstream values(line);
        int index;
        values >> index;
        std::string message;
        try {
            check(values);
        } catch (const Fault& fault) {
            message = fault.message;
        }
        std::cout << index << '\t' << message << std::endl;
    }
    return 0;
}
