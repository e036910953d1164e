import sys

from eigensieve.cli import main

sys.exit(main())
