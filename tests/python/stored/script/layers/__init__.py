class Stack:
    def __init__(self, layers):
        self.layers = layers
