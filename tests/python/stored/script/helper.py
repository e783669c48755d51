from dataclasses import dataclass


@dataclass
class Part:
    values: object
