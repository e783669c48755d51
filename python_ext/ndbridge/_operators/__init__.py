"""ndbridge.Operator, and one module for each kind of array that it serves.

`operator` is the class, and `routes` decides who gets a call. A framework's module
is imported only when one of its arrays has been seen.
"""
