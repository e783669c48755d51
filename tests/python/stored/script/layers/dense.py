class Dense:
    __slots__ = ("bias",)

    def __init__(self, bias):
        self.bias = bias
