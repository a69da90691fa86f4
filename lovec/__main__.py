import sys

from lovec.cli import main

sys.exit(main())
