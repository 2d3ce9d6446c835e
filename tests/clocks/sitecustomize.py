import signal
import time

ahead = [0]
signal.signal(signal.SIGUSR1, lambda *_: ahead.append(ahead.pop() + 3600))
for name in ("monotonic", "time"):
    real = getattr(time, name)
    setattr(time, name, lambda real=real: real() + ahead[0])
