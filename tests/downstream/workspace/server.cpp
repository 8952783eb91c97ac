// A program of another project, which prints what it recorded.

#include <recscope/recscope.h>

#include <iostream>

int main(int /*argc*/, char** argv) {
  {
    const recscope::Recording recording(argv[1]);
    const recscope::Scope scope("request");
  }
  for (const recscope::PathStats& row : recscope::loadStats(argv[1])) {
    std::cout << row.path.back() << " " << row.count << "\n";
  }
}
