import sys

from workbench.cli.main import main

if __name__ == "__main__":  # a local cluster's processes import this too
    sys.exit(main())
