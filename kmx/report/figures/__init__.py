"""Figure specifications and their rendering."""

import logging

# Without a home directory, matplotlib logs a harmless warning on import. A null handler limits that
# output to programs that have configured logging.
logging.getLogger("matplotlib").addHandler(logging.NullHandler())
