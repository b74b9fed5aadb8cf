"""hoglake for Python: DuckDB connections with the extension loaded and a lake attached."""

from hoglake._connection import AttachOption, attach, connect, extension_path, load

__all__ = ["AttachOption", "attach", "connect", "extension_path", "load"]
