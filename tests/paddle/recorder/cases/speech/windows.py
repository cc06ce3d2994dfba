def sized(window):
    """Paddle asks for the window's length, which only a tensor outside a program has."""
    type(window).__len__ = lambda self: self.shape[0]
    return window
