"""Annotation options. Importing this module is cheap."""

from typing import Literal

ProposalMethod = Literal["auto", "model", "colour"]
