#include "fusesim/cli/program.hpp"

int main(int count, char** words) { return fusesim::run_fusesim(count, words); }
