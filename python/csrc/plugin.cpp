#include "python/csrc/plugin.h"

#include <dlfcn.h>

#include "python/csrc/python.h"

namespace recscope::python {

RecscopeInterface plugin;

bool connectToPlugin() {
  // The plugin is looked up by its soname. So if the process has two copies,
  // this finds the one that was loaded first.
  void* library = dlopen("librecscope.so", RTLD_NOW | RTLD_NOLOAD);
  const auto find = reinterpret_cast<decltype(&recscopeInterface)>(
      library != nullptr ? dlsym(library, "recscopeInterface") : nullptr);
  if (find == nullptr || find()->version != kRecscopeInterfaceVersion) {
    PyErr_SetString(
        PyExc_ImportError,
        library == nullptr
            ? "recscope's plugin has not been loaded"
            : "this process has loaded the librecscope.so of another release "
              "of recscope");
    return false;
  }
  plugin = *find();
  return true;
}

} // namespace recscope::python
