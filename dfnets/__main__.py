import sys

from dfnets.cli import main
from dfnets.cli._allocator import keep_freed_memory

if __name__ == "__main__":
    keep_freed_memory()
    sys.exit(main())
