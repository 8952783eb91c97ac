import sys

from recscope._commands import main

sys.exit(main())
