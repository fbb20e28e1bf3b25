"""Makes Aliquot's packages from a build tree."""

import sys

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("Building Aliquot needs Python 3.10 or later. Its wheel installs with any Python 3.")
