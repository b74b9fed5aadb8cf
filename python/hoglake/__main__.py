"""`python -m hoglake` is the `hoglake` command."""

import sys

from hoglake._command import main

sys.exit(main())
