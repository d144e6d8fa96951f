from .dropin.lstsq import lstsq
from .dropin.qr import qr
from .engine.pool import threads
