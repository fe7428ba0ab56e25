"""A number for every node, kept as one mask of nodes per binary digit.

Questions about all nodes at once then take a few operations on integers, however many nodes there are.
"""


class Tally:
    def __init__(self) -> None:
        self._digits: list[int] = []

    def copy(self) -> "Tally":
        twin = Tally()
        twin._digits = self._digits.copy()
        return twin

    def change(self, nodes: int, old: int, new: int) -> None:
        """Give a new number to nodes that all have the old one."""
        digits = self._digits
        flipped = old ^ new
        while flipped:
            place = flipped.bit_length() - 1
            if place >= len(digits):
                digits.extend([0] * (place + 1 - len(digits)))
            digits[place] ^= nodes
            flipped ^= 1 << place

    def at_least(self, amount: int, nodes: int) -> int:
        """Those of the nodes whose number is `amount` or more."""
        if amount >> len(self._digits):
            return 0
        enough = nodes
        for digit in self._digits:
            if amount & 1:
                enough &= digit
            elif digit:
                enough |= digit
            amount >>= 1
        return enough & nodes

    def total(self, nodes: int) -> int:
        return sum((digit & nodes).bit_count() << place for place, digit in enumerate(self._digits) if digit)
