#include "functions.hpp"

namespace hoglake {

void RegisterStatements(ExtensionLoader &) {}

} // namespace hoglake
