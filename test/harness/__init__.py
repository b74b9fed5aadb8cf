"""What the black-box tests share: lakes, connections, and the sqllogictest runner."""

from harness.lake import Lake
from harness.session import BAD_INPUT, CONFLICT, Session, Twins, literal

__all__ = ["BAD_INPUT", "CONFLICT", "Lake", "Session", "Twins", "literal"]
