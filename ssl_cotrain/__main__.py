import sys

from ssl_cotrain.cli import main

sys.exit(main())
