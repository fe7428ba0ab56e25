import sys

from pureflux.cli.main import main

sys.exit(main())
