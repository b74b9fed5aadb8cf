// Takes files that a lake no longer uses out of DuckDB's caches.
#pragma once

#include "bridge.hpp"

namespace hoglake {

//! Lets go of the cached bytes and footer of `path`. A reader that has the file open is not disturbed.
void Uncache(DatabaseInstance &database, const string &path);

//! A scan calls this for each file that it opens. From time to time it uncaches those that have fallen out of use.
void NoteOpened(DatabaseInstance &database, const rs::FileList &files, idx_t index);

} // namespace hoglake
