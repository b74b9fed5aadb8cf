#include "functions.hpp"

namespace hoglake {

void RegisterSketches(ExtensionLoader &) {}

} // namespace hoglake
