"""flux resource remove-property"""

from pureflux.cli.resource.add_property import change_properties


def main(argv: list[str]) -> int:
    return change_properties("remove-property", "Take properties from nodes.", argv)
