"""`python -m refonnx`."""

import sys

from refonnx.cli.main import main

sys.exit(main())
