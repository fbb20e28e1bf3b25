"""What the soak can find."""


class Fault(AssertionError):
    pass


class Hang(Fault):
    pass


class Crash(Fault):
    """A process that was not the target has died, or one of its calls has failed."""


class QuotaExceeded(Fault):
    pass


class LeftCharged(Fault):
    """A share cannot have all of its quota, or something of it outlives it."""


class Unavailable(Exception):
    """This machine cannot run the case."""
