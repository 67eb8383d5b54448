import sys
import warnings

from dfnets.cli import main
from dfnets.cli._allocator import keep_freed_memory

if __name__ == "__main__":
    keep_freed_memory()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    sys.exit(main())
