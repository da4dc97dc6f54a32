cmake_minimum_required(VERSION 3.25)
project(chunked_gather LANGUAGES CXX)

find_package(fusesim 0.1 REQUIRED)
add_executable(chunked-gather chunked_gather.cpp)
target_link_libraries(chunked-gather PRIVATE fusesim::fusesim)

add_executable(my-fusesim push_function.cpp)
target_link_libraries(my-fusesim PRIVATE fusesim::program)
