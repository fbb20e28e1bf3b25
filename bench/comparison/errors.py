"""The two ways to have no figure."""


class Refusal(Exception):
    """Bad input, or a machine on which nothing can be measured. It ends the run."""


class Failure(Exception):
    """Why one cell has no figure. The status is a word for the cell, and the detail its footnote."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(f"{status}: {detail}")
        self.status, self.detail = status, detail
