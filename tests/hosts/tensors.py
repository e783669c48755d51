"""What tensors.cc calls, in the host's process and in a worker."""

import ndbridge as nb


def real_values(x):
    assert type(x) is nb.Tensor
    return nb.dequantize(x)


def echo(x):
    return x


def fill(x):
    x[:] = 3


class Holder:
    def real_values(self, nested=None):
        return real_values(self.x if nested is None else nested["items"][0])


def from_the_host(function, name):
    return globals()[name](function())


def through_the_host(function, x):
    return function(x)
