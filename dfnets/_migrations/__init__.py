"""All that opens what an earlier release stored. The rest of the package knows only today's forms.

Importing it lets pickles find the modules that have moved.
"""

from dfnets._migrations import _moved
from dfnets._migrations._parts import PART_VERSION, current_part
from dfnets._migrations._plans import plan_of_earlier_run

__all__ = ["PART_VERSION", "current_part", "plan_of_earlier_run"]
