import sys

from recscope._cli import main

sys.exit(main())
