import atexit
import os

SPOT = int(os.environ.get("SPOT", 100))  # loading
atexit.register(print, "unloaded")


def quote(strike):
    gain = SPOT - strike  # service
    return max(0, gain)  # returns
