"""What all tables share."""


class WrongOutputError(Exception):
    """A run printed something other than the run that it is compared with."""


def print_row(label: str, *cells: str) -> None:
    print(f"{label:<20}" + "".join(f"{cell:>16}" for cell in cells), flush=True)
