"""A Python that has this folder on its PYTHONPATH puts its clocks an hour ahead at each such signal."""

import os
import signal

FOLDER = os.path.dirname(__file__)
AN_HOUR_PASSES = signal.SIGUSR1
